"""What each destination is still to get of a run, and how that is put together."""
