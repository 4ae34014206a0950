"""The recurrent and convolutional layers of a hybrid model, for a packed step on a CPU."""
