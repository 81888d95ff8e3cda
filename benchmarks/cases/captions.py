"""GIT captions with 4 beams, against transformers' `generate`. Base size, six frames, random weights, fp32."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.contest import Result, contest
from benchmarks.steps import DEVICE
from cad_avqa.encoders.settings import PRESETS
from dataprep.captions.git import SEARCH, GitCaptioner

CLIPS, FRAMES = 8 if DEVICE.type == "cuda" else 1, 6


def results(scratch: Path) -> Iterator[Result]:
    torch.manual_seed(0)
    model = transformers.GitForCausalLM(transformers.GitConfig(num_image_with_embedding=FRAMES)).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        PRESETS["small"].words
    )  # BERT's vocabulary, as GIT's is
    processor = transformers.CLIPImageProcessor()
    for part in (model, tokenizer, processor):
        part.save_pretrained(scratch)
    frames = np.random.default_rng(0).integers(256, size=(CLIPS, FRAMES, 224, 224, 3), dtype=np.uint8)
    captioner, model = GitCaptioner(str(scratch), DEVICE, "fp32"), model.to(DEVICE)

    @torch.inference_mode()
    def generate() -> list[str]:
        pixels = processor(list(frames.reshape(-1, 224, 224, 3)), return_tensors="pt").pixel_values
        tokens = model.generate(pixel_values=pixels.unflatten(0, (CLIPS, FRAMES)).to(DEVICE), **SEARCH)
        return tokenizer.batch_decode(tokens, skip_special_tokens=True)

    def ours() -> list[str]:
        return captioner(list(frames))

    note = f"random weights, which run to all {SEARCH['max_new_tokens']} tokens"
    yield contest("GIT captions, 4 beams", 2, ours, {"generate": generate}, np.testing.assert_equal, 3, note)
