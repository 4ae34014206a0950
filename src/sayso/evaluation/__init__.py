"""Measures a model and a prompt on labelled rows."""
