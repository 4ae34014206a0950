"""Each kind of model in a folder of its own. `opening.py` is the one place that chooses among them."""
