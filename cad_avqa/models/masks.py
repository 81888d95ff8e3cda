"""Sums and lengths that ignore padding."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """[B, T, W] and [B, T] → [B, W]; zeros where nothing is present."""
    return (values * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)


def shares(mask: Tensor) -> Tensor:
    """[B, T] → [B, T]: the weights of a mean over what is present."""
    return mask / mask.sum(dim=1, keepdim=True).clamp(min=1)


def extent(mask: Tensor) -> Tensor:
    """[B, T] → [B, 1]: each sample's own length, up to its last cue that is present, and at least 1."""
    return (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1, keepdim=True) + 1
