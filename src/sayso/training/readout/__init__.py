"""Trains a learned readout for a local model, once, across many tasks."""
