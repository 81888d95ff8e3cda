"""Sound encoders. Each second is encoded alone: in context, its features would say which second it is."""

from functools import cached_property
from importlib import import_module
from importlib.resources import files

import numpy as np
import torch
from torch import nn

from cad_avqa.encoders.checkpoints import reading
from cad_avqa.encoders.fetch import SOUND_KIND, sound_family, sound_rate
from cad_avqa.encoders.frozen import Frozen
from cad_avqa.encoders.settings import Precision
from cad_avqa.encoders.weights import locate

BATCH = 16


class SoundEncoder:
    """float32 seconds [N, rate] to float32 features [N, channels]."""

    def __init__(self, network: nn.Module, rate: int, device: torch.device, precision: Precision) -> None:
        self.rate = rate
        self.frozen = Frozen(network, _probe(rate), BATCH, device, precision)
        (self.channels,) = self.frozen.shape
        self._tagger: nn.Module | None = getattr(network, "tagger", None)

    def __call__(self, seconds: np.ndarray) -> np.ndarray:
        return self.frozen(seconds)

    @cached_property
    def tag_names(self) -> list[str]:
        """AudioSet's classes, or none where the model does not predict them."""
        lines = files(__package__).joinpath("audioset_classes.txt").read_text("utf-8").splitlines()
        return [line for line in lines if not line.startswith("#")] if self._tagger else []

    def tags(self, features: np.ndarray) -> np.ndarray:
        """Each tag's probability, from features that are already computed: [N, channels] to [N, tags]."""
        if self._tagger is None:
            return features[:, :0]
        return self._tagger(torch.tensor(features, device=self.frozen.device)).sigmoid().cpu().numpy()


def load_sound(name: str, device: torch.device, precision: Precision = "auto") -> SoundEncoder:
    # Each family is a module with a `load`. Only the one in use is imported, as transformers takes seconds.
    family = import_module(f"{__package__}.{sound_family(name)}")
    with reading(name, SOUND_KIND):
        network = family.load(locate(name))
    return SoundEncoder(network, sound_rate(name), device, precision)


def _probe(rate: int) -> np.ndarray:
    """Two seconds: a rising tone over faint noise, and loud noise."""
    noise = np.random.RandomState(0).normal(size=(2, rate))
    time = np.arange(rate) / rate
    tone = np.sin(2 * np.pi * 440 * time * (1 + time))
    return np.stack([0.3 * tone + 0.01 * noise[0], 0.2 * noise[1]]).astype(np.float32)
