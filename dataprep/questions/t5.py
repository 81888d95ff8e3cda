"""T5 generation in which a row's text depends on that row alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from transformers import T5ForConditionalGeneration, T5Tokenizer

from cad_avqa.encoders.checkpoints import read_transformer, reading
from cad_avqa.encoders.frozen import batch_size
from cad_avqa.encoders.weights import locate
from dataprep.questions import QUESTION_KIND

BATCH = 16
WIDTH_STEP = 32
LONGEST_PROMPT = 256

Choose = Callable[[Tensor, Tensor], Tensor]
"""Takes the logits [rows, vocabulary] and each row's number for this step; gives each row's next token."""


class T5:
    def __init__(self, name: str, device: torch.device) -> None:
        folder = locate(name)
        with reading(name, QUESTION_KIND):
            self.model = read_transformer(T5ForConditionalGeneration, folder)
            self.tokenizer = T5Tokenizer.from_pretrained(folder)
        self.model.to(device)
        self._batch = batch_size(BATCH, device)

    def write(self, prompts: Sequence[str], plan: Tensor, choose: Choose) -> list[str]:
        """`plan` is [prompts, most tokens]: what `choose` is told at each step, such as a random draw.

        Rounding depends on a batch's shape, and now and then it decides a token. So every batch has the
        same number of rows, and a prompt is padded to a width that follows from its own length.
        """
        by_width = defaultdict(list)
        for row, prompt in enumerate(prompts):
            tokens = self.tokenizer.encode(prompt, truncation=True, max_length=LONGEST_PROMPT)
            tokens += [self.tokenizer.pad_token_id] * (-len(tokens) % WIDTH_STEP)
            by_width[len(tokens)].append((row, tokens))
        texts: dict[int, str] = {}
        for group in by_width.values():
            for start in range(0, len(group), self._batch):
                batch = group[start : start + self._batch]
                rows, padded = zip(*batch, *batch[:1] * (self._batch - len(batch)), strict=True)
                written = self._generate(torch.tensor(padded), plan[list(rows)], choose)
                texts.update(zip(rows, written, strict=True))
        return [texts[row] for row in range(len(prompts))]

    @torch.inference_mode()
    def _generate(self, prompts: Tensor, plan: Tensor, choose: Choose) -> list[str]:
        prompts, plan = prompts.to(self.model.device), plan.to(self.model.device)

        def decide(so_far: Tensor, logits: Tensor) -> Tensor:
            chosen = choose(logits, plan[:, so_far.shape[1] - 1])
            return torch.zeros_like(logits).scatter(1, chosen[:, None], 1.0)

        tokens = self.model.generate(
            input_ids=prompts,
            attention_mask=prompts != self.tokenizer.pad_token_id,
            logits_processor=[decide],
            max_new_tokens=plan.shape[1],
            do_sample=False,
            num_beams=1,
        )
        return [text.strip() for text in self.tokenizer.batch_decode(tokens, skip_special_tokens=True)]
