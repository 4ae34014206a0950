"""Each dialect is the body of one route: it becomes a call to the client, and words the response or the refusal."""
