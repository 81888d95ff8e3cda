"""Whisper's first encoder layer, averaged over the second. Deeper layers lose the instrument."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import WhisperFeatureExtractor, WhisperModel

from cad_avqa.encoders.checkpoints import read_transformer
from cad_avqa.encoders.sound.spectrum import MelSpectrum


class WhisperFirstLayer(nn.Module):
    """Steps through the encoder's parts, as its own `forward` takes nothing shorter than 30 s."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        filters = WhisperFeatureExtractor(feature_size=encoder.config.num_mel_bins).mel_filters
        self.mel = MelSpectrum(torch.from_numpy(filters), window=400, hop=160, centred=True, power=2)
        self.encoder = encoder

    def forward(self, seconds: Tensor) -> Tensor:
        level = self.mel(seconds)[:, :-1].clamp(min=1e-10).log10()
        level = level.maximum(level.amax((1, 2), keepdim=True) - 8)  # a range of 80 dB
        x = F.gelu(self.encoder.conv1((level.mT + 4) / 4))
        x = F.gelu(self.encoder.conv2(x)).mT  # [N, 50, channels]
        x = x + self.encoder.embed_positions.weight[: x.shape[1]]
        return self.encoder.layers[0](x, None).mean(1)


def load(folder: Path) -> nn.Module:
    return WhisperFirstLayer(
        read_transformer(WhisperModel, folder, encoder_layers=1, decoder_layers=0).encoder
    )
