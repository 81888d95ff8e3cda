"""PANNs' Cnn14 (Kong et al., 2020). Layers carry the names that they have in the published checkpoint."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cad_avqa.encoders.checkpoints import read_pickled
from cad_avqa.encoders.fetch import AUDIOSET_CLASSES
from cad_avqa.encoders.sound.spectrum import MelSpectrum

BLOCKS = 6
WINDOW = 1024


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()


class Cnn14(nn.Module):
    def __init__(self, filters: Tensor, widths: list[int]) -> None:
        super().__init__()
        self.mel = MelSpectrum(filters, WINDOW, hop=320, centred=True, power=2)
        self.bn0 = nn.BatchNorm1d(filters.shape[1])
        for number, (inputs, outputs) in enumerate(zip([1, *widths], widths, strict=False), 1):
            self.add_module(f"conv_block{number}", ConvBlock(inputs, outputs))
        self.fc1 = nn.Linear(widths[-1], widths[-1])
        self.fc_audioset = nn.Linear(widths[-1], AUDIOSET_CLASSES)

    @property
    def tagger(self) -> nn.Module:
        return self.fc_audioset

    def forward(self, seconds: Tensor) -> Tensor:
        decibels = 10 * self.mel(seconds).clamp(min=1e-10).log10()
        x = self.bn0(decibels.mT).mT[:, None]  # [N, 1, frames, bands]
        for number in range(1, BLOCKS + 1):
            x = self.get_submodule(f"conv_block{number}")(x)
            x = F.avg_pool2d(x, 2) if number < BLOCKS else x.mean(3)
        return self.fc1(x.amax(2) + x.mean(2)).relu()


def load(file: Path) -> nn.Module:
    state = read_pickled(file)
    filters = state.pop("logmel_extractor.melW")
    if len(filters) != WINDOW // 2 + 1:
        raise ValueError("it is a Cnn14 for another rate than 32 kHz")
    # The authors' Fourier transform is a pair of convolutions; an FFT gives the same numbers sooner.
    state = {key: value for key, value in state.items() if not key.startswith("spectrogram_extractor.")}
    network = Cnn14(filters, [len(state[f"conv_block{n}.conv1.weight"]) for n in range(1, BLOCKS + 1)])
    network.load_state_dict(state)
    return network.to(memory_format=torch.channels_last)
