"""Calls tools, retries what is safe, and undoes what was done."""
