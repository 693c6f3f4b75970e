"""Where scrubbed runs go. Each destination has queues of its own, and a sender that empties them."""
