"""The life of a run: its scopes, its end, and what happens when its process is gone."""
