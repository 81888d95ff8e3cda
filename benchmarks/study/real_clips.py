"""A model trained on composed concerts, asked about unedited clips: `python -m ... RUN VIDEOS`.

The answers here are model-labelled, from one frame of each clip.
"""

import sys
from pathlib import Path

import cad_avqa

HOW_MANY = "How many types of musical instruments appeared in the entire video?"
ONE_UNKNOWN_INSTRUMENT = {
    HOW_MANY: "one",
    "Is there a flute in the entire video?": "no",
    "Is there a acoustic guitar sound?": "no",
}
DUET = {
    HOW_MANY: "two",
    "What kind of instrument is the leftest instrument?": "flute",
    "What kind of instrument is the rightest instrument?": "acoustic_guitar",
    "Is there a flute in the entire video?": "yes",
    "Is there a acoustic guitar sound?": "yes",
    "Is there a tuba sound?": "no",
}
CLIPS = {
    "00W1lcxW-WU_40.000": ("whistle and guitar", DUET),
    "-Qowmc0P9ic_34000_44000": ("drums", ONE_UNKNOWN_INSTRUMENT),
    "drum_video_02480": ("drums", ONE_UNKNOWN_INSTRUMENT),
    "drum_video_02542": ("drums", ONE_UNKNOWN_INSTRUMENT),
    "3HgbEKrbA9s_54000_64000": ("double bass", ONE_UNKNOWN_INSTRUMENT),
    "54bz5yqN2IA_4000_14000": ("double bass", ONE_UNKNOWN_INSTRUMENT),
    "6zlMP_kQ_-w_30000_40000": ("harp", ONE_UNKNOWN_INSTRUMENT),
    "D1NO38P8vqI_284000_294000": ("congas", ONE_UNKNOWN_INSTRUMENT),
}


def main(run: str, videos: str) -> None:
    model = cad_avqa.load(run)
    for name, (shows, truths) in CLIPS.items():
        clip = model.encode(Path(videos, f"{name}.mp4"))
        for question, truth in truths.items():
            answer = model.ask(clip, question).answer
            print(f"{shows}: {question} {answer} ({'right' if answer == truth else f'wrong, not {truth}'})")


if __name__ == "__main__":
    main(*sys.argv[1:])
