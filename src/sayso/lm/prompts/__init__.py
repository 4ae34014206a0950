"""Prompt formats: pure functions from a question and a state to chat turns."""
