"""Writing clips, and annotations in the benchmarks' layouts."""

import csv
import json
import wave
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
import numpy as np

from dataprep.compose.balance import Asked
from dataprep.compose.performance import RATE

FPS = 2
CLOTHO_ROWS = 3  # Clotho-AQA has a row for each of three people who answered


def write_video(file: Path, frames: np.ndarray, sound: np.ndarray) -> None:
    """H.264 and AAC. One thread and no version strings, so that the bytes depend on the content alone."""
    with av.open(file, "w", options={"fflags": "+bitexact"}) as container:
        picture = container.add_stream("libx264", FPS, {"preset": "ultrafast", "crf": "23", "threads": "1"})
        picture.height, picture.width = frames.shape[1:3]
        audio = container.add_stream("aac", RATE, {"aac_coder": "fast", "b": "48k"}, layout="mono")
        for second, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p", threads=1)
            for tick in range(FPS):
                frame.pts = second * FPS + tick
                container.mux(picture.encode(frame))
        samples = av.AudioFrame.from_ndarray(sound[None], "fltp", "mono")
        samples.rate, samples.pts = RATE, 0
        container.mux([*picture.encode(), *audio.encode(samples), *audio.encode()])


def write_sound(file: Path, sound: np.ndarray) -> None:
    with wave.open(str(file), "wb") as writer:
        writer.setparams((1, 2, RATE, len(sound), "NONE", ""))
        writer.writeframes((sound * 32767).astype("<i2").tobytes())


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, lineterminator="\n").writerows([header, *rows])


def write_music_avqa(folder: Path, split: str, questions: Sequence[Asked], first_id: int) -> None:
    rows = [
        {
            "video_id": asked.clip,
            "question_id": number,
            "type": json.dumps([asked.template.group, asked.template.type]),
            "question_content": asked.template.text,
            "templ_values": json.dumps(asked.words),
            "question_deleted": 0,
            "anser": asked.answer,
        }
        for number, asked in enumerate(questions, first_id)
    ]
    (folder / f"avqa-{split}.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


def write_clotho_aqa(folder: Path, split: str, questions: Sequence[Asked]) -> None:
    rows = [(f"{one.clip}.wav", one.template.fill(one.words), one.answer, "yes") for one in questions]
    header = "file_name", "QuestionText", "answer", "confidence"
    write_csv(folder / f"clotho_aqa_{split}.csv", header, (row for row in rows for _ in range(CLOTHO_ROWS)))
