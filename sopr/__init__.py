"""Choose which policy to deploy from logged data, without running it."""

import lazy_loader

# The names in __init__.pyi load on first use, so that `sopr --help` need not import PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
