"""Everything that can be settled, and refused, before Ray starts."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from raysim.config import Config, section
from raysim.data import Images
from raysim.defenses import Server, SettingError
from raysim.defenses.streams import stream
from raysim.simulation.adversary import Adversary
from raysim.training.fusion import fuse
from raysim.training.host import Workload
from raysim.training.weights import flatten, layout_of


@dataclass(frozen=True)
class Experiment:
    config: Config  # with the trigger and the data's path resolved
    workload: Workload
    adversary: Adversary
    initial_weights: Tensor  # on the driver's device
    client_floats: int | None  # None if the model cannot be fused

    def server(self, weights: Tensor, round: int) -> Server:
        config = self.config
        return Server(
            weights=weights,
            layout=self.workload.layout,
            population=config.clients.count,
            per_round=config.clients.drawn,
            rounds=config.rounds,
            round=round,
            seed=config.seed,
        )


def prepare(config: Config) -> Experiment:
    with section("data"):
        data = config.data.load()
    config = _fit_to_data(config, data)
    shards = config.partition.split(data.train.labels, config.clients.count, stream(config.seed, "partition"))
    module = _build_model(config, data)
    layout = layout_of(module, torch.zeros(2, *data.image_shape))
    bounds = np.cumsum([0, *map(len, shards)])
    workload = Workload(config.seed, data, np.concatenate(shards), bounds, module, layout, config.train, config.attack)
    fused = fuse(module, layout, data.image_shape)
    batch_size = min(config.train.batch_size, max(map(len, shards)))
    return Experiment(
        config,
        workload,
        Adversary(workload, config.attackers),
        flatten(module, layout).to("cuda" if torch.cuda.is_available() else "cpu"),
        fused.client_floats(batch_size) if fused else None,
    )


def _fit_to_data(config: Config, data: Images) -> Config:
    samples, classes = len(data.train.labels), len(data.class_names)
    with section("clients"):
        config.clients.require("count", config.clients.count <= samples, f"at most the {samples} training samples")
    with section("attack"):
        for key in ("source", "target"):
            config.attack.require(key, (getattr(config.attack, key) or 0) < classes, f"a class below {classes}")
    with section("attack.trigger"):
        trigger = config.attack.trigger.fitted(data.trigger, data.image_shape)
    path = config.data.path and str(Path(config.data.path).expanduser().absolute())
    return replace(config, attack=replace(config.attack, trigger=trigger), data=replace(config.data, path=path))


def _build_model(config: Config, data: Images) -> nn.Module:
    try:
        return config.model.initial(data.image_shape, len(data.class_names), config.seed)
    except RuntimeError as error:
        size = "×".join(map(str, data.image_shape))
        problem = f"{config.model.name} cannot be built for the {size} images of {config.data.name}"
        raise SettingError("model", f"{problem}: {str(error).splitlines()[0]}") from error
