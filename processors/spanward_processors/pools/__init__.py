"""Limits that runs share: a quota for each minute, a conversation's total, and a cap for an hour, a day or a month."""
