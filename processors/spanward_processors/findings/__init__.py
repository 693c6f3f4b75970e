"""Detects problems in runs that raised no error. Each detector reads a run's tally and returns evidence."""
