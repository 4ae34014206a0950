"""States of a word or two, on which an encoder is tuned in seconds."""

ANIMALS = ["dog", "cat", "horse", "sheep", "goat", "rabbit", "lion", "wolf"]
COLOURS = ["red", "blue", "green", "yellow", "purple", "pink", "brown", "grey"]
