"""Which runs are kept in full, and for how long the spool keeps them."""
