"""What the training loop minimises."""

from typing import Any

from torch import Tensor, nn

from cad_avqa.models.network import Network


class Objective(nn.Module):
    """A network and its loss."""

    network: Network

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """`loss` and other figures, each [B]. A figure named `weight` says how much each sample counts."""
        raise NotImplementedError
