"""All the code that holds tensors."""
