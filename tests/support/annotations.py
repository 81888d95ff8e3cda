"""The same few questions in each benchmark's own layout."""

import csv
import json

SPLITS = ("train", "val", "test")


def write_json(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(rows))


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def write_table(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as text:
        csv.writer(text).writerows(rows)
    return file


def music_row(number, video="v", text="w1?", answer="yes", kind=("Audio", "Counting"), **changes):
    row = {"video_id": video, "question_id": number, "type": json.dumps(kind), "question_content": text}
    return row | {"templ_values": "[]", "question_deleted": 0, "anser": answer} | changes


def file_name(dataset, number):
    """What the dataset calls a media file."""
    names = {"msrvtt-qa": "video{}.mp4", "activitynet-qa": "v_-id{}.mp4", "clotho-aqa": "rain on 2.{} m.wav"}
    return names.get(dataset, "{:08}.mp4").format(number)


def write_annotations(folder, dataset, splits):
    """`splits` gives, for each split, rows of a media file's number, a question and an answer."""
    if dataset == "custom":
        rows = [(file_name(dataset, n), *rest, split) for split, part in splits.items() for n, *rest in part]
        return write_table(folder / "qa.csv", [("media", "question", "answer", "split"), *rows])
    for split, rows in splits.items():
        numbered = list(enumerate(rows))
        if dataset.endswith("music-avqa"):
            write_json(
                folder / f"avqa-{split}.json", [music_row(i, f"{n:08}", q, a) for i, (n, q, a) in numbered]
            )
        elif dataset == "msrvtt-qa":
            rows = [{"answer": a, "id": i, "question": q, "video_id": n} for i, (n, q, a) in numbered]
            write_json(folder / f"{split}_qa.json", rows)
        elif dataset == "activitynet-qa":
            asked = [
                {"video_name": f"-id{n}", "question": q, "question_id": f"q{i}"} for i, (n, q, _) in numbered
            ]
            answered = [{"answer": a, "type": i % 9, "question_id": f"q{i}"} for i, (_, _, a) in numbered]
            write_json(folder / f"{split}_q.json", asked)
            write_json(folder / f"{split}_a.json", answered[::-1])
        else:
            rows = [(file_name(dataset, n), q, a, "yes") for n, q, a in rows]
            write_table(
                folder / f"clotho_aqa_{split}.csv",
                [("file_name", "QuestionText", "answer", "confidence"), *rows],
            )
    return folder
