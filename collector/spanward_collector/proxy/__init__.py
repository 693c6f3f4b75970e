"""The model proxy: it passes an agent's calls on to its provider, and makes spans and checkpoints of them."""
