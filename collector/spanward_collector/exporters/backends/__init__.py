"""The kinds of backend that a workspace can name. Each module here is one, and is found by itself."""
