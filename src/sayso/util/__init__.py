"""Plumbing that knows nothing of questions or models."""
