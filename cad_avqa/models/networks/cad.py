"""CAD (Nadeem et al., 2024): the Contextual block and a chain of cross-attention blocks.

Block 1 is the question over sound, block 2 the question over picture, and block 3 is block 1's output over
picture. The ablation's block 4 is block 2's output over sound.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cad_avqa.models.codes import place_codes, time_codes
from cad_avqa.models.contextual_block import ContextualBlock, Selection
from cad_avqa.models.cross_attention_block import CrossAttentionBlock
from cad_avqa.models.folded_attention import Tokens, mass_by_cue
from cad_avqa.models.inputs import Inputs, Stream
from cad_avqa.models.network import Aligner, Answer
from cad_avqa.models.noise import Dropout
from cad_avqa.models.question_encoder import QuestionEncoder
from cad_avqa.models.settings import Architecture, Sizes
from cad_avqa.models.sound_context import SoundContext

CHAIN = ("audio", "visual", "visual", "audio")
"""The stream under each block. From the third on, a block's query is the output of the block two before."""


class Tokenise(nn.Module):
    """A stream's input projection and codes. Nothing non-linear may join them, or attention would not fold."""

    time: Tensor
    place: Tensor

    def __init__(self, channels: int, cells: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(channels, width, bias=False)
        self.register_buffer("time", time_codes(width), persistent=False)
        self.register_buffer("place", place_codes(cells, width), persistent=False)

    def forward(self, features: Tensor, chosen: Selection) -> Tokens:
        time = self.time[: features.shape[1]]
        mask = chosen.stream.mask
        return Tokens(features, mask, self.projection.weight, time, self.place, chosen.gate, chosen.kept)


class CAD(Aligner):
    def __init__(self, settings: Architecture, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        width = settings.width
        hears = settings.sound_context and "audio" in self.streams
        self.context = SoundContext(sizes.audio_channels, width) if hears else None
        sound_channels = self.context.channels if self.context else sizes.audio_channels
        shapes = {"audio": (sound_channels, 1), "visual": (sizes.visual_channels, sizes.cells)}
        self.attends = CHAIN[: settings.blocks]
        self.question = QuestionEncoder(sizes.word_channels, width)
        self.contextual = ContextualBlock(
            settings.contextual, settings.contextual_share, settings.contextual_rate
        )
        self.channel_dropout = nn.ModuleDict(
            {name: Dropout(settings.channel_dropout, name) for name in self.streams}
        )
        self.tokenise = nn.ModuleDict({name: Tokenise(*shapes[name], width) for name in self.streams})
        self.blocks = nn.ModuleDict(
            {
                str(number): CrossAttentionBlock(width, settings.heads, settings.residual)
                for number, name in enumerate(self.attends)
                if name in self.streams
            }
        )
        self.dropout = Dropout(settings.dropout, "joined")
        self.classifier = nn.Linear(width * max(len(self.blocks), 1), sizes.answers)

    def forward(self, inputs: Inputs) -> Answer:
        query = self.question(inputs.words, inputs.word_mask)[:, None]
        outputs = self.summarise(query, inputs.audio, inputs.visual, inputs.keys) or [query]
        return Answer(self.classifier(self.dropout(torch.cat(outputs, dim=-1)[:, 0], inputs.keys)))

    def summarise(
        self, query: Tensor, audio: Stream | None, visual: Stream | None, keys: Tensor
    ) -> list[Tensor]:
        tokens = self._tokens(audio, visual, keys)
        outputs: dict[int, Tensor] = {}
        for number, block in self._chain():
            outputs[number] = block(outputs.get(number - 2, query), tokens[self.attends[number]])
        return list(outputs.values())

    def locate(
        self, query: Tensor, hints: tuple[Tensor, Tensor], audio: Stream, visual: Stream, keys: Tensor
    ) -> list[Tensor]:
        tokens = self._tokens(audio, visual, keys)
        queries, masses = [query + hint for hint in hints], []
        for number, block in self._chain():
            stream = tokens[self.attends[number]]
            weights = block.attention.weights(queries[number], stream)
            masses.append(mass_by_cue(weights))
            if number + 2 < len(self.blocks):
                # Detached, and with no hint in the residual: either would pass the cue on to be matched to itself.
                with torch.no_grad():
                    queries.append(block.finish(query, block.attention.pool(weights, stream), stream))
        return masses

    def steering(self) -> Iterator[nn.Parameter]:
        yield from self.question.parameters()
        yield from self.tokenise.parameters()
        yield from self.context.parameters() if self.context else ()
        for _, block in self._chain():
            yield from block.steering()

    def _chain(self) -> Iterator[tuple[int, CrossAttentionBlock]]:
        for number, block in self.blocks.items():
            assert isinstance(block, CrossAttentionBlock)
            yield int(number), block

    def _tokens(self, audio: Stream | None, visual: Stream | None, keys: Tensor) -> dict[str, Tokens]:
        tokens = {}
        for name, stream in (("audio", audio), ("visual", visual)):
            if name in self.streams:
                assert stream is not None
                chosen = self.contextual(stream, keys) if name == "visual" else Selection(stream)
                channels = torch.ones(len(keys), 1, 1, stream.features.shape[-1], device=keys.device)
                features = self.standardise[name](chosen.stream, self.channel_dropout[name](channels, keys))
                if name == "audio" and self.context:
                    features = self.context(features, stream.mask)
                tokens[name] = self.tokenise[name](features, chosen)
        return tokens


NETWORK = CAD
