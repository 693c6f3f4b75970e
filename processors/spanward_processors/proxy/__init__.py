"""What the model proxy makes of a request and its reply: which run they belong to, and their spans."""
