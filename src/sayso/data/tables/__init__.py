"""Spreadsheets and data files, in and out. Nothing here knows of questions or models."""
