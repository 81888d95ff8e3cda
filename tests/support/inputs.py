"""Inputs for `cad prepare`, and what it makes of them."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from dataprep.sources.items import items_of
from dataprep.sources.listing import list_items
from dataprep.sources.settings import InputSettings


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listed(path=None, **settings):
    """The items of an input, by id."""
    listing = list_items(InputSettings(input=path and str(path), **settings))
    return {item.id: item for item in items_of(listing.items)}


def write_download(tar, clips, failures=0, log=True):
    """A tar as video2dataset writes it. `clips` gives each key's files, as bytes by extension."""
    rows = [
        {"url": f"video of {key[:-1]}", "caption": f"caption {key}", "key": key, "status": "success"}
        for key in clips
    ]
    with tarfile.open(tar, "w") as archive:
        for row, files in zip(rows, clips.values(), strict=True):
            notes = {"json": json.dumps(row).encode(), "txt": row["caption"].encode()}
            for suffix, content in sorted((files | notes).items()):
                member = tarfile.TarInfo(f"{row['key']}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    rows += [{"key": f"lost{number}", "status": "failed_to_download"} for number in range(failures)]
    if log:  # it logs a clip once for each stream
        pq.write_table(pa.Table.from_pylist(2 * rows), tar.with_suffix(".parquet"))
    return tar
