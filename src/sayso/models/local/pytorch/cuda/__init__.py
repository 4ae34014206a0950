"""The packed path on a CUDA card, where launching a kernel often takes longer than running it."""
