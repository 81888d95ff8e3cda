"""What CAD's grounding and activity learn from the six clips of a stitched video, beside its timeline."""

import torch
from torch import Tensor

from cad_avqa import draws
from cad_avqa.models.folded_attention import MASKED
from cad_avqa.models.grounding import Things, best_match
from cad_avqa.models.inputs import Inputs, Stream
from cad_avqa.models.masks import masked_mean
from cad_avqa.models.networks.cad import CAD
from cad_avqa.models.pairing import pairing_loss
from pretrain import CLIP_CUES, CLIPS

WORD_WEIGHT = 0.5
"""Of each word's match in its caption's."""


def matching_losses(network: CAD, inputs: Inputs, words: Tensor, word_mask: Tensor) -> dict[str, Tensor]:
    """Each [B]. The words [B × 6, L, channels] are the clips' captions."""
    assert inputs.audio and inputs.visual
    keys = draws.derive(inputs.keys[:, None], torch.arange(CLIPS, device=words.device)).flatten()
    outlines = network.outlines(_apart(inputs.audio), _apart(inputs.visual), keys)
    losses = {}
    if network.activity:
        loss = network.activity.probes.loss(outlines["audio"], outlines["visual"])
        losses["activity_loss"] = loss.view(-1, CLIPS).mean(dim=1)
    if grounding := network.grounding:
        heard, seen = (grounding.things(name, outlines[name]) for name in ("audio", "visual"))
        captions = Things(grounding.embed(words), word_mask)
        losses["caption_loss"] = _caption_loss(captions, heard) + _caption_loss(captions, seen)
        losses["source_loss"] = _source_loss(heard, seen)
    return losses


def _caption_loss(captions: Things, things: Things) -> Tensor:
    """A caption must find its clip, and a clip its caption."""
    scores = WORD_WEIGHT * (_by_clip(captions, things) * _six(captions.mask)[..., None]).sum(dim=2)
    usable = _six(captions.mask).any(dim=2) & _six(things.mask).any(dim=2)
    return pairing_loss(scores, usable) / 2


def _source_loss(heard: Things, seen: Things) -> Tensor:
    """Each second of sound must find its clip's picture."""
    visible = _six(seen.mask).any(dim=2)
    scores = _by_clip(heard, seen).masked_fill(~visible[:, None, None], MASKED)
    own = scores.log_softmax(dim=3).diagonal(dim1=1, dim2=3).mT  # [B, 6, seconds]
    return -masked_mean(own.flatten(1)[..., None], (_six(heard.mask) & visible[..., None]).flatten(1))[:, 0]


def _by_clip(seeking: Things, sought: Things) -> Tensor:
    """[B, 6, N, 6]: the best match that each clip's N vectors have in each clip of their video."""
    video = Things(*(_six(part).flatten(1, 2) for part in sought))
    matches = video.matches(_six(seeking.vectors).flatten(1, 2)).unflatten(2, (CLIPS, -1))
    return best_match(matches, _six(sought.mask)[:, None]).unflatten(1, (CLIPS, -1))


def _six(values: Tensor) -> Tensor:
    return values.unflatten(0, (-1, CLIPS))


def _apart(stream: Stream) -> Stream:
    """[B, 60, ...] → [B × 6, 10, ...]"""

    def split(values: Tensor) -> Tensor:
        return values.reshape(-1, CLIP_CUES, *values.shape[2:])

    return Stream(
        split(stream.features), split(stream.mask), None if stream.scale is None else split(stream.scale)
    )
