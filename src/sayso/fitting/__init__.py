"""Fits heads to labelled rows, stores them in a folder, and answers with them."""
