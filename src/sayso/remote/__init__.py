"""The backend for a model behind an API."""
