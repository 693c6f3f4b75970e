"""Takes requests in, evaluates their runs, and hands out what is to be exported."""
