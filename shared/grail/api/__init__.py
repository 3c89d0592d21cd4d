"""Everything that the command line does, as functions that take paths or DataFrames."""

import lazy_loader

# The names are listed in __init__.pyi. Each loads its libraries when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
