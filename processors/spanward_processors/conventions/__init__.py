"""Turns spans, events and log records of any convention into the same facts."""
