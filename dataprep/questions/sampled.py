"""Questions from a model that was trained to write them, sampled as BEIR (Thakur et al., 2021) samples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dataprep.questions.t5 import T5

TOP_K = 25
TOP_P = 0.95
LENGTH = 64


class SampledQuestions:
    def __init__(self, t5: T5) -> None:
        self._t5 = t5

    def __call__(self, captions: Sequence[str], seeds: Sequence[int]) -> list[str]:
        draws = np.array([np.random.default_rng(seed).random(LENGTH) for seed in seeds], np.float32)
        return self._t5.write(captions, torch.from_numpy(draws), sample)


def sample(logits: Tensor, draws: Tensor) -> Tensor:
    """Top-k, then top-p sampling, by one uniform draw for each row."""
    best, tokens = logits.topk(TOP_K)
    probabilities = best.softmax(-1)
    likelier = probabilities.cumsum(-1) - probabilities
    reached = (probabilities * (likelier < TOP_P)).cumsum(-1)
    rank = (reached < draws[:, None] * reached[:, -1:]).sum(-1, keepdim=True)
    return tokens.gather(1, rank).squeeze(1)
