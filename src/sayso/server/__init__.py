"""The HTTP door: three dialects and a playground, over one `AsyncSystemOneClient`."""
