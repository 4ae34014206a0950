"""From a text to a feature vector, for fitted heads."""
