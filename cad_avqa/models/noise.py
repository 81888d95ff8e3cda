"""Training noise keyed by the sample, so that batching and ranks change nothing."""

import math

import torch
from torch import Tensor, nn

from cad_avqa import draws


def uniform(keys: Tensor, purpose: int, *shape: int) -> Tensor:
    """[B, *shape] in [0, 1). Padding the first axis of `shape` leaves the other values as they were."""
    places = torch.arange(math.prod(shape), device=keys.device)
    return draws.uniform(draws.derive(keys[:, None], purpose, places)).view(len(keys), *shape)


class Dropout(nn.Module):
    def __init__(self, rate: float, purpose: str) -> None:
        super().__init__()
        self.rate, self.purpose = rate, draws.number_of(purpose)

    def forward(self, values: Tensor, keys: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        return values * (uniform(keys, self.purpose, *values.shape[1:]) >= self.rate) / (1 - self.rate)
