"""Typed decisions from language models.

`__init__.pyi` lists the public names. Each is imported on first use, so a program that only asks questions imports
none of the jobs over many rows.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
