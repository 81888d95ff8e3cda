"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from cyclopts import App, ArgumentCollection, Parameter
from cyclopts.config import Dict, Yaml

from cad_avqa.errors import UserError
from cad_avqa.models.settings import AS_PUBLISHED

Flat = Parameter(name="*")
"""Marks a settings dataclass whose fields are the command's flags."""

Config = Annotated[
    Path | None,
    Parameter(help="A YAML file of settings; flags override it. Its key `base` may name a file to build on."),
]
Json = Annotated[bool, Parameter(name="--json", negative=(), help="Print one JSON object and nothing else.")]


class _IntegersAsTyped(yaml.SafeLoader):
    """To YAML, a time limit of 12:00:00 is the number 43200, and the account 0123 is 83."""


_IntegersAsTyped.add_constructor("tag:yaml.org,2002:int", lambda loader, node: node.value)


class _SettingsFile(Yaml):
    def _load_config(self, path: Path) -> dict[str, Any]:
        with path.open("rb") as file:  # YAML names an open file in its errors
            return yaml.load(file, _IntegersAsTyped)


def typed_value(arguments: ArgumentCollection, flag: str) -> str | None:
    """The text given so far for a flag, if the command has that flag."""
    return next((token.value for one in arguments if flag in one.names for token in one.tokens), None)


def config_layers(path: Path, above: tuple[Path, ...] = ()) -> list[Dict]:
    """A file's settings, then those of the file that its `base` key names, relative to itself."""
    if not path.is_file() or path.resolve() in above:
        fault = "is its own base" if path.is_file() else "is not a file"
        raise UserError(f"{f'{above[-1]}: base' if above else '--config'} {path} {fault}; check the path.")
    settings = _SettingsFile(path).config
    base = settings.pop("base", None) if isinstance(settings, dict) else None
    below = config_layers(path.parent / str(base), (*above, path.resolve())) if base else []
    return [Dict(settings, use_commands_as_keys=False, source=str(path)), *below]


def apply_config(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Fill what no flag has set from the `--config` file, then from the `--init` run, then as published."""
    if path := typed_value(arguments, "--config"):
        for layer in config_layers(Path(path)):
            layer(app, commands, arguments)
    if path := typed_value(arguments, "--init"):
        from cad_avqa.training.run import Run

        stored = Run(Path(path)).config()
        inherited = {name: stored[name] for name in ("model", "network")}
        Dict(inherited, use_commands_as_keys=False, source=path)(app, commands, arguments)
    if published := AS_PUBLISHED.get(typed_value(arguments, "--model") or ""):
        Dict({"network": published}, use_commands_as_keys=False)(app, commands, arguments)
