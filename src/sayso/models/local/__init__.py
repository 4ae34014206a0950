"""A model in this process. Only `pytorch/` imports torch."""
