"""Finds people's names and street addresses: by structure, in prose, and then wherever a run repeats them."""
