"""Runs the pipeline with the real spool, clock, scrubber and destinations."""
