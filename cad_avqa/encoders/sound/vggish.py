"""VGGish (Hershey et al., 2017) as MUSIC-AVQA uses it: the last ReLU kept, no PCA and no quantisation.

Layers carry the names that they have in the checkpoint of the PyTorch port.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

from cad_avqa.encoders.checkpoints import read_pickled
from cad_avqa.encoders.sound.spectrum import MelSpectrum

STAGES = ((64,), (128,), (256, 256), (512, 512))
FRAMES, BANDS = 96, 64


class VGGish(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mel = MelSpectrum(_filters(), window=400, hop=160, centred=False, power=1)
        self.features = nn.Sequential()
        inputs = 1
        for stage in STAGES:
            for outputs in stage:
                self.features.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)])
                inputs = outputs
            self.features.append(nn.MaxPool2d(2))
        self.embeddings = nn.Sequential()
        for widths in (inputs * FRAMES * BANDS // 4 ** len(STAGES), 4096), (4096, 4096), (4096, 128):
            self.embeddings.extend([nn.Linear(*widths), nn.ReLU(inplace=True)])

    def forward(self, seconds: Tensor) -> Tensor:
        patch = (self.mel(seconds)[:, None, :FRAMES] + 0.01).log()  # the first 0.96 s
        return self.embeddings(self.features(patch).permute(0, 2, 3, 1).flatten(1))  # TensorFlow's order


def _filters() -> Tensor:
    """Triangles of equal width on the mel scale, from 125 to 7,500 Hz: [257 frequencies, bands]."""
    mel = torch.log1p(torch.linspace(0, 8000, 257, dtype=torch.float64) / 700)
    low, high = torch.log1p(torch.tensor([125, 7500], dtype=torch.float64) / 700)
    step = (high - low) / (BANDS + 1)
    centres = low + step * torch.arange(1, BANDS + 1)
    return (1 - (mel[:, None] - centres).abs() / step).clamp(min=0)


def load(file: Path) -> nn.Module:
    state = read_pickled(file)
    if "embeddings.4.weight" not in state:
        raise ValueError("it has the layers of neither Cnn14 nor VGGish")
    network = VGGish()
    network.load_state_dict(state)
    return network.to(memory_format=torch.channels_last)
