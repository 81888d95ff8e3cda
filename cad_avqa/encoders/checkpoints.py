"""Reading weights into networks. No file can run code, and no layer is left at random."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from cad_avqa.encoders.weights import not_a

_READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    SafetensorError,
    StrictDataclassError,
)


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Blame the user's file, in one line, for what a library raises on reading it."""
    try:
        yield
    except UnpicklingError:
        raise not_a(name, kind, "it is damaged, or holds more than weights and is unsafe to load") from None
    except _READ_ERRORS as error:
        raise not_a(name, kind, str(error) or "it is cut short") from None


def read_pickled(file: Path) -> dict[str, torch.Tensor]:
    checkpoint = dict(torch.load(file, map_location="cpu", weights_only=True))
    return checkpoint.get("model", checkpoint)


def read_transformer(architecture: Any, folder: Path, **overrides: Any) -> Any:
    """A transformers model in fp32."""
    from transformers.utils import logging

    # Its report on unused weights is noise, as we often want part of a model. Missing ones are refused below.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = architecture.from_pretrained(
        folder, dtype=torch.float32, weights_only=True, output_loading_info=True, **overrides
    )
    if missing := report["missing_keys"]:
        raise ValueError(f"it has no weights for {min(missing)}")
    return model.eval().requires_grad_(False)
