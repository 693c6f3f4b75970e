"""Internal: a run's scopes, its end, and what happens when its process is gone."""
