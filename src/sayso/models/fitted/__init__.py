"""Answering with a fitted folder. `sayso.training` makes one."""
