"""Readouts: plans, free of I/O, that turn a state into one question's probabilities."""
