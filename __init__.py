"""A precision measurement lab for networks. Each command has a function of the same meaning."""

import lazy_loader

# The public names stand in __init__.pyi. Each is imported on first use, so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
