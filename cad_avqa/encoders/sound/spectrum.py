"""Mel spectrograms, on the encoder's device."""

import torch
from torch import Tensor, nn


class MelSpectrum(nn.Module):
    """Sound [N, samples] to mel energies [N, frames, bands]. `filters` is [frequencies, bands]."""

    filters: Tensor
    window: Tensor

    def __init__(self, filters: Tensor, window: int, hop: int, *, centred: bool, power: int) -> None:
        super().__init__()
        self.register_buffer("filters", filters.float(), persistent=False)
        self.register_buffer("window", torch.hann_window(window), persistent=False)
        self.hop, self.centred, self.power = hop, centred, power

    def forward(self, sound: Tensor) -> Tensor:
        length = len(self.window)
        # Always fp32: a logarithm follows, and quiet bands would drown in the rounding of loud ones.
        with torch.autocast(sound.device.type, enabled=False):
            if self.centred:
                sound = nn.functional.pad(sound, (length // 2, length // 2), mode="reflect")
            frames = sound.unfold(-1, length, self.hop) * self.window
            spectrum = torch.fft.rfft(frames, n=2 * (len(self.filters) - 1))
            energy = spectrum.real.square() + spectrum.imag.square()
            return energy.pow(self.power / 2) @ self.filters
