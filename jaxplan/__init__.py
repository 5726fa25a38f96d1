"""Train and study language agents that plan with knowledge and know when to ask for help.

The public API is listed in `__init__.pyi`. Each name is imported when it is first used, so
importing this package does not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
