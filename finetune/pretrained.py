"""Starting from another run's weights."""

import safetensors.torch

from cad_avqa.encoders.names import identities
from cad_avqa.errors import UserError
from cad_avqa.models.network import Network
from cad_avqa.records import differences
from cad_avqa.training.run import Data, Run


def adopt(network: Network, model: str, data: Data, source: Run) -> None:
    """Copy every weight that the two networks share, and the feature statistics, but not the classifier."""
    file, theirs = source.finished_weights(), source.data(Data)
    if changed := list(differences(identities(theirs.encoders), identities(data.encoders))):
        raise UserError(
            f"--init {source.path} was trained on other encoders ({'; '.join(changed)}); "
            "prepare both sets of shards with the same ones."
        )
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
    shared = [name for name in own if f"network.{name}" in weights and not name.startswith("classifier.")]
    network.load_state_dict(own | {name: weights[f"network.{name}"] for name in shared})
