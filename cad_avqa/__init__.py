"""Audio-visual question answering: the library under the `cad` command. `__init__.pyi` lists its API."""

from importlib.util import find_spec
from typing import Any


def _api() -> tuple[Any, ...]:
    import lazy_loader  # only here, so that the models import with torch alone

    return lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return _api()[2]
    if name.startswith("_") or find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)  # for a submodule, `from cad_avqa import` then imports it
    return _api()[0](name)


def __dir__() -> list[str]:
    return _api()[1]()
