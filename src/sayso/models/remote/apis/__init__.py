"""The wire formats of the APIs through which a model can be asked."""
