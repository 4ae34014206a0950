"""What all language models share: prompts, readouts, and the reads that pass between those and a model."""
