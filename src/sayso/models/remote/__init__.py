"""A model behind an API."""
