"""The work of `mipl-infer`: inputs are cut into pieces, which are classified here or by Ray.

`__init__.pyi` lists what other folders may import. Each name is loaded on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
