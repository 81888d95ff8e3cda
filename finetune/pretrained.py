"""Starting from another run's weights."""

from dataclasses import replace

import safetensors.torch

from cad_avqa.encoders.names import identities
from cad_avqa.encoders.settings import Encoders
from cad_avqa.errors import UserError
from cad_avqa.models.network import Network
from cad_avqa.records import differences, to_plain
from cad_avqa.shards.manifest import Layout
from cad_avqa.training.run import Data, Run


def check_encoders(run: Run, encoders: Encoders, layout: Layout | None) -> None:
    """Refuse features that the run's weights would misread. How they are stored does not matter."""

    trained = run.data(Data)
    changed = list(differences(identities(trained.encoders), identities(encoders)))
    if layout and trained.layout:
        changed += differences(
            to_plain(trained.layout), to_plain(replace(layout, dtype=trained.layout.dtype))
        )
    if changed:
        raise UserError(
            f"{run.path} was trained on other encoders ({'; '.join(changed)}); "
            "prepare both sets of shards with the same ones."
        )


def adopt(network: Network, model: str, data: Data, source: Run) -> None:
    """Copy every weight that the two networks share, and the feature statistics, but not the classifier."""
    file = source.finished_weights()
    check_encoders(source, data.encoders, data.layout)
    config = source.config()
    shape = {"model": model, "width": network.settings.width, "heads": network.settings.heads}
    stored = {"model": config["model"], **config["network"]}
    if changed := list(differences({name: stored[name] for name in shape}, shape)):
        raise UserError(
            f"--init {source.path} is another network ({'; '.join(changed)}); leave those settings out."
        )
    weights, own = safetensors.torch.load_file(file), network.state_dict()
    if unmeasured := [name for name in network.streams if f"network.standardise.{name}.mean" not in weights]:
        raise UserError(
            f"--init {source.path} never saw the {unmeasured[0]} stream; leave --network.inputs out."
        )
    theirs = {name.removeprefix("network."): value for name, value in weights.items()}
    # With the encoders and width equal, only a layer that joins another set of streams can differ in shape.
    shared = [name for name in own if name in theirs and theirs[name].shape == own[name].shape]
    network.load_state_dict(
        own | {name: theirs[name] for name in shared if not name.startswith("classifier.")}
    )
