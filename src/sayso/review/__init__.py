"""`sayso review`: a local page that takes a person from a raw file to answers with a known error rate."""
