"""The user's files: documents, tables and labelled rows."""
