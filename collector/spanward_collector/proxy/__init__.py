"""The model proxy: a receiver that passes an agent's calls on to its provider, and makes spans and checkpoints of them."""
