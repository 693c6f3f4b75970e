"""Alerts. A webhook is a destination that gets only the spans that tell of trips, escalations and findings."""
