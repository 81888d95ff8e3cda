"""Running a frozen network over arrays, in batches, at the fastest precision that keeps its features."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cad_avqa.encoders.settings import Precision

LEAST_COSINE = 0.999
GPU_BATCH_FACTOR = 16


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


class Frozen:
    """`probe` is a sample input. It shows the output's shape, and whether this network can bear bf16.

    `batch` is the size for a CPU, where small batches stay in the cache.
    """

    def __init__(
        self, network: nn.Module, probe: np.ndarray, batch: int, device: torch.device, precision: Precision
    ) -> None:
        self.network = network.eval().requires_grad_(False).to(device)
        self.device = device
        self.batch = batch * (GPU_BATCH_FACTOR if device.type == "cuda" else 1)
        exact = self._run(probe, bf16=False)
        self.shape = tuple(exact.shape[1:])
        self.bf16 = precision == "bf16"
        if precision == "auto" and has_fast_bf16(device):
            cosine = F.cosine_similarity(exact, self._run(probe, bf16=True), dim=-1)
            self.bf16 = bool(cosine.mean() >= LEAST_COSINE)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        starts = range(0, len(inputs), self.batch)
        outputs = [self._run(inputs[start : start + self.batch], self.bf16) for start in starts]
        # One copy back at the end, so that a GPU is never waited for between batches.
        return torch.cat(outputs).cpu().numpy() if outputs else np.zeros((0, *self.shape), np.float32)

    def _run(self, inputs: np.ndarray, bf16: bool) -> Tensor:
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            return self.network(torch.tensor(inputs).to(self.device, non_blocking=True)).float()
