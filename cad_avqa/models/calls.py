"""What a network's layers were given, so that attention can be looked at without slowing the forward pass."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch import nn


class Call(NamedTuple):
    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@contextmanager
def calls_to(layers: Iterable[nn.Module]) -> Iterator[list[Call]]:
    """The list fills, in order, as this thread calls the layers."""
    calls: list[Call] = []
    thread = threading.get_ident()

    def record(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if threading.get_ident() == thread:
            calls.append(Call(layer, args, kwargs))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        yield calls
