"""Reads runs that are over, from the local workspaces or from recorded files, for the commands that show them."""
