"""A model in this process. Only the modules that hold tensors import torch."""
