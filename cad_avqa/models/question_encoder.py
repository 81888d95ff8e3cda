"""From word vectors to one query that knows word order."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class QuestionEncoder(nn.Module):
    def __init__(self, word_channels: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(word_channels, width // 2, batch_first=True)
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.LayerNorm(width))

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        """[B, L, word channels] and [B, L] → [B, W]. Padding follows the words, so it reaches no state."""
        words = functional.layer_norm(words, words.shape[-1:])  # word tables differ widely in scale
        with torch.autocast(words.device.type, enabled=False):  # cuDNN would narrow to float16, not bfloat16
            states = self.lstm(words)[0] * mask[..., None]
        count = mask.sum(dim=1, keepdim=True)
        is_last = torch.arange(1, mask.shape[1] + 1, device=mask.device) == count
        last, mean = (states * is_last[..., None]).sum(dim=1), states.sum(dim=1) / count.clamp(min=1)
        return self.out(torch.cat([last, mean], dim=-1))
