"""Runs the scrubber in a process of its own, so that nothing slow shares one with the breaker."""
