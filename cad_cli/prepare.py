"""`cad prepare`."""

from typing import Annotated

from cad_cli.options import Config, Flat
from dataprep.settings import PrepareSettings

DEFAULTS = PrepareSettings()


def prepare(settings: Annotated[PrepareSettings, Flat] = DEFAULTS, *, config: Config = None) -> None:
    from dataprep.job import prepare
    from dataprep.recipe import download

    if settings.download_only:
        download(settings)
        print("The models are in the cache.")
        return
    manifest = prepare(settings)
    print(f"{manifest.clips:,} clips in {len(manifest.shards):,} shards in {settings.out}")
    for reason, count in manifest.dropped.items():
        print(f"{count:,} dropped: {reason}")
    if manifest.failed:
        print(
            f"{manifest.failed:,} failed: `cad inspect` gives the reasons, and --retry-failed tries them again"
        )
