"""The outcome of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "failed"]
    """A warning is something that breaks only some launches."""
    check: str
    seen: str
    fix: str = ""


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]
