"""The whole policy of a gateway, and how it is read from a file."""
