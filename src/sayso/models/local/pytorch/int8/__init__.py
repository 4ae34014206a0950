"""Matrix products of 8-bit integers, for a packed model on a CPU. docs/architecture.md explains the method."""
