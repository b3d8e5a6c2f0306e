"""Presets, files and mappings, read into a checked config."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from raysim.config.layers import Layer, Tree, apply, layer_from
from raysim.config.schema import Config
from raysim.config.typed import canonical_name, from_tree, nearest
from raysim.config.yaml_text import LARGEST_BYTES, parse_yaml
from raysim.defenses import SettingError
from raysim.errors import RaysimError

Source = str | PathLike[str] | Mapping[str, Any] | Config
Override = str | Mapping[str, Any]

PRESET_FOLDER = Path(__file__).parent.parent / "presets"


def presets() -> dict[str, Path]:
    files = PRESET_FOLDER.rglob("*.yaml")
    return dict(sorted((file.relative_to(PRESET_FOLDER).with_suffix("").as_posix(), file) for file in files))


def load_config(source: Source | None = None, /, *overrides: Override, **settings: Any) -> Config:
    """A checked config from a preset's name, a YAML file, a mapping or a config, and overrides of it.

    >>> load_config("star-fl/fmnist", "train.lr=0.05", {"attack.every": 1}, defense="median").defense
    Median()
    """
    tree = _read(source or {})
    apply(tree, {path: value for given in (*overrides, settings) for path, value in layer_from(given).items()})
    return from_tree(Config, tree)


def _read(source: Source) -> Tree:
    layer = layer_from(source) if isinstance(source, Mapping | Config) else _read_file(_locate(source))  # type: ignore[arg-type]
    tree: Tree = {}
    if (base := layer.pop(("extends",), None)) is not None:
        if (name := canonical_name(base)) not in presets():
            raise SettingError("extends", f"no preset is called {name!r}; {nearest(name, presets())}")
        tree = _read(presets()[name])
    apply(tree, layer)
    return tree


def _locate(source: str | PathLike[str]) -> Path:
    if isinstance(source, str) and canonical_name(source) in presets():
        return presets()[canonical_name(source)]
    path = Path(source).expanduser()
    if not path.exists():
        raise RaysimError(f"{source} is neither a file nor a preset; of the presets, {nearest(str(source), presets())}")
    if path.is_dir():
        raise RaysimError(f"{source} is a folder; name a YAML file or a preset")
    return path


def _read_file(path: Path) -> Layer:
    with path.open("rb") as file:
        tree = parse_yaml(file.read(LARGEST_BYTES + 1), str(path))
    if not isinstance(tree, dict):
        raise RaysimError(f"{path} holds no settings; it needs lines such as `rounds: 30`")
    return layer_from(tree)
