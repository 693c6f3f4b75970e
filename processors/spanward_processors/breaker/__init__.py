"""Budgets, and the rules that stop a run which exceeds one."""
