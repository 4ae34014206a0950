"""The HTTP interface: three dialects and a playground, over one `AsyncSystemOneClient`."""
