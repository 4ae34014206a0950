"""Prefix caching and continuous batching. Nothing here knows of torch."""
