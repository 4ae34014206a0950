"""Long jobs: one runner, its store, and Ray as a second executor."""
