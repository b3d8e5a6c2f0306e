"""Starting and resuming runs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from raysim.config import Config, Override, Source, load_config
from raysim.config.layers import layer_from
from raysim.defenses import SettingError
from raysim.engine.local import connected, driver_within_its_cores
from raysim.engine.placement import Placement, place
from raysim.engine.pool import ClientPool, cluster_hardware
from raysim.errors import Interrupted, RaysimError
from raysim.interrupts import deferred_interrupts, terminate_like_ctrl_c
from raysim.progress import Progress
from raysim.results import summary
from raysim.results.folder import RunFolder
from raysim.results.result import Result, load
from raysim.results.tables import Tables
from raysim.simulation.experiment import Experiment, prepare
from raysim.simulation.loop import Simulation
from raysim.simulation.state import RunState
from raysim.training.weights import state_dict_with

RUNS_FOLDER = Path("runs")
# None of these can change a round that has been played, or one still to come.
CHANGEABLE_ON_RESUME = (
    *("rounds", "checkpoint_seconds", "data.path"),
    *("engine.address", "engine.actors", "engine.gpus_per_actor"),
)


def run(
    source: Source | None = None,
    /,
    *overrides: Override,
    out: str | PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Run an experiment to its end, and give its results.

    `source` is a preset's name, a YAML file, a mapping or a `Config`. Overrides are `key=value` strings,
    mappings or keywords: `run("star-fl/fmnist-lite", "train.lr=0.1", defense="median", seed=1)`.
    `out` is a new or empty folder, by default one under `runs/`.
    """
    config = load_config(source, *overrides, **settings)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.require_unused()
    experiment = prepare(config)
    state = RunState.initial(experiment)
    with _engine(experiment) as (experiment, placement):
        folder = folder or RunFolder.fresh(
            RUNS_FOLDER, f"{config.data.name}-{config.attack.name}-{config.defense.name}"
        )
        with folder.locked():
            with deferred_interrupts():
                folder.start(experiment.config, experiment.workload.data)
            _play(experiment, placement, state, Tables(), folder, progress)
    return load(folder.path)


def resume(path: str | PathLike[str], /, *overrides: Override, progress: bool = True, **settings: Any) -> Result:
    """Carry a run on from its checkpoint, to the result that it would have had unbroken.

    Overrides may give it more rounds, or say where it runs. A finished run is just loaded.
    """
    folder = RunFolder(path)
    data_sha256 = folder.manifest()["data"]["sha256"]
    with folder.locked():
        saved = folder.config()
        config = _changed_for_resume(saved, *overrides, settings)
        if folder.summary() is not None and config.rounds == saved.rounds:
            return load(path)
        experiment = prepare(config)
        if experiment.workload.data.sha256() != data_sha256:
            raise RaysimError(f"the {config.data.name} data differs from what the run in {path} began with")
        state = RunState.initial(experiment)
        tables = folder.restore(state)
        with _engine(experiment) as (experiment, placement):
            folder.reopen()
            folder.save_config(experiment.config)
            _play(experiment, placement, state, tables, folder, progress)
    return load(path)


def _changed_for_resume(saved: Config, *overrides: Override) -> Config:
    for key in (".".join(keys) for given in overrides for keys in layer_from(given)):
        if key not in CHANGEABLE_ON_RESUME:
            raise SettingError(key, f"cannot change on resume; only these can: {', '.join(CHANGEABLE_ON_RESUME)}")
    config = load_config(saved, *overrides)
    config.require("rounds", config.rounds >= saved.rounds, f"at least the run's {saved.rounds}")
    return config


@contextmanager
def _engine(experiment: Experiment) -> Iterator[tuple[Experiment, Placement]]:
    """Connect to Ray, and settle what depends on its hardware."""
    config = experiment.config
    with terminate_like_ctrl_c(), driver_within_its_cores(), connected(config.engine.address):
        placement = place(config, cluster_hardware(), experiment.client_floats)
        engine = replace(config.engine, cohort=placement.cohort, threads=placement.threads)
        yield replace(experiment, config=replace(config, engine=engine)), placement


def _play(
    experiment: Experiment,
    placement: Placement,
    state: RunState,
    tables: Tables,
    folder: RunFolder,
    shown: bool,
) -> None:
    workload = experiment.workload
    try:
        with Progress(shown) as progress, ClientPool(placement, workload) as pool:
            _introduce(experiment, placement, folder, progress)
            actors = pool.describe()
            simulation = Simulation(experiment, state, tables, pool, folder, progress)
            progress.start(tables.round, simulation.last_round)
            simulation.run()
        model = state_dict_with(workload.module, workload.layout, state.weights)
        folder.finish(model, _summarise(experiment, state, tables, actors))
    except KeyboardInterrupt:
        command = f"raysim resume {shlex.quote(str(folder.path))}"
        raise Interrupted(f"stopped with round {folder.manifest()['round']} saved; go on with: {command}") from None


def _introduce(experiment: Experiment, placement: Placement, folder: RunFolder, progress: Progress) -> None:
    config, adversary = experiment.config, experiment.adversary
    share = f" with {placement.gpus_per_actor:g} GPU each" if placement.gpus_per_actor else ""
    progress.say(
        f"{config.data.name}, {config.model.name}, attack {config.attack.name}, defense {config.defense.name}: "
        f"{config.clients.count} clients on {placement.actors} actors{share}, writing to {folder.path}"
    )
    if adversary.idle:
        progress.say(
            f"{len(adversary.idle)} of {len(adversary.ranks)} attackers hold no image to poison, and train honestly"
        )


def _summarise(experiment: Experiment, state: RunState, tables: Tables, actors: list[dict[str, Any]]) -> dict[str, Any]:
    adversary = experiment.adversary
    return {
        **summary.round_figures(tables.rounds),
        **summary.detection_rates(tables.clients_table()),
        **summary.ban_rates(state.admitted, adversary.ranks),
        "attackers": sorted(adversary.ranks),
        "idle_attackers": sorted(adversary.idle),
        "weights_sha256": summary.weights_sha256(state.weights),
        "versions": summary.versions(),
        "hardware": summary.driver_hardware(state.weights.device) | {"actors": actors},
    }
