"""Audio-visual question answering: the library under the `cad` command. `__init__.pyi` lists its API."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
