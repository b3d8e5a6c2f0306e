"""The rounds of a run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from raysim.defenses import UpdateBatch, Verdict, defend
from raysim.defenses.kernels import BlockMatrix
from raysim.engine.pool import ClientPool, Job
from raysim.errors import RaysimError
from raysim.interrupts import deferred_interrupts
from raysim.progress import Progress
from raysim.results.folder import RunFolder
from raysim.results.tables import Tables, client_rows
from raysim.simulation.experiment import Experiment
from raysim.simulation.metrics import measure, split_test_set
from raysim.simulation.participants import draw_clients, form_cohorts
from raysim.simulation.state import RunState
from raysim.training.host import Cohort, Trained, shared_tensor

CHECKPOINT_SHARE = 0.1  # of the running time, at the most


class Simulation:
    def __init__(
        self,
        experiment: Experiment,
        state: RunState,
        tables: Tables,
        pool: ClientPool,
        folder: RunFolder,
        progress: Progress,
    ) -> None:
        self._experiment, self._config, self._workload = experiment, experiment.config, experiment.workload
        self._state, self._tables, self._pool, self._folder = state, tables, pool, folder
        self._progress = progress
        self._sizes = np.diff(self._workload.bounds)
        self._next_checkpoint = time.monotonic() + self._config.checkpoint_seconds
        self._between_rounds = True  # false while the state holds a part of a round

    @property
    def last_round(self) -> int:
        return int(self._state.restarted_after) + self._config.rounds

    def run(self) -> None:
        """Play the remaining rounds. However this ends, the last whole round is checkpointed if it can be."""
        try:
            while self._tables.round < self.last_round:
                self._play(self._tables.round + 1)
            self._finish_evaluation(self._start_evaluation(self._broadcast()))
        finally:
            if self._between_rounds:
                self._checkpoint()

    def _play(self, round: int) -> None:
        config, state, adversary = self._config, self._state, self._experiment.adversary
        seconds: dict[str, float] = {}
        with _timed(seconds, "train"):
            clients, turned_away = draw_clients(config.seed, round, state.admitted.numpy(), config.clients.drawn)
            if not clients:
                raise RaysimError(f"{config.defense.name} has banned every client before round {round}")
            attacking = adversary.attacking(round, clients + turned_away)
            most = int(config.engine.cohort)
            cohorts = form_cohorts(round, clients, self._sizes, most, attacking, adversary.trains_apart)
            weights = self._broadcast()
            evaluation = self._start_evaluation(weights)
            training = self._pool.submit(weights, cohorts)
        self._finish_evaluation(evaluation)
        with _timed(seconds, "checkpoint"):
            if time.monotonic() >= self._next_checkpoint:
                self._checkpoint()
        with _timed(seconds, "train"):
            batch, losses = self._assemble(cohorts, self._pool.gather(training))

        server = self._experiment.server(state.weights, round)
        with _timed(seconds, "attack"):
            batch = adversary.craft(batch, attacking, server)
        with self._whole_round():
            with _timed(seconds, "defense"):
                verdict, valid = defend(config.defense, batch, server, state.defense)
                self._apply(verdict, round)
            with _timed(seconds, "record"):
                rows = client_rows(round, batch, verdict, valid, losses, turned_away, adversary.ranks, attacking)
            self._tables.add(rows, verdict, seconds)

    def _broadcast(self) -> Any:
        return self._pool.share(self._state.weights.cpu().numpy())

    def _assemble(self, cohorts: list[Cohort], results: list[Trained]) -> tuple[UpdateBatch, torch.Tensor]:
        """The cohorts' blocks as one batch in order of client id, without copying, and the training losses."""
        clients, stacked_at = torch.tensor([client for cohort in cohorts for client in cohort.clients]).sort()
        blocks = [shared_tensor(result.updates) for result in results]
        updates = BlockMatrix.of(blocks, stacked_at.argsort(), self._state.weights.device)
        losses = torch.from_numpy(np.concatenate([result.losses for result in results]))[stacked_at]
        return UpdateBatch(updates, clients, torch.from_numpy(self._sizes)[clients]), losses

    def _apply(self, verdict: Verdict, round: int) -> None:
        state = self._state
        state.admitted[list(verdict.banned)] = False
        if verdict.restart:
            state.weights = self._experiment.initial_weights.clone()
            state.restarted_after.fill_(round)
        elif verdict.update is not None:
            state.weights = state.weights + verdict.update

    def _start_evaluation(self, weights: Any) -> list[Job]:
        """Queue the last round's evaluation, if it is due, so that it overlaps the next round's training."""
        round, every = self._tables.round, self._config.eval_every
        due = round > 0 and (round == self.last_round or (every > 0 and round % every == 0))
        if not due or self._tables.rounds[-1].get("loss") is not None:
            return []
        return self._pool.submit(weights, split_test_set(self._workload.data))

    def _finish_evaluation(self, jobs: list[Job]) -> None:
        if jobs:
            started = time.perf_counter()
            metrics = measure(self._pool.gather(jobs), self._workload.data, self._config.attack)
            self._tables.add_evaluation(metrics, time.perf_counter() - started)
        if self._tables.rounds:
            self._progress.advance(self._tables.rounds[-1], self.last_round)

    def _checkpoint(self) -> None:
        started = time.monotonic()
        with deferred_interrupts():
            self._folder.save_checkpoint(self._state, self._tables)
        now, pause = time.monotonic(), self._config.checkpoint_seconds
        self._next_checkpoint = now + (pause and max(pause, (now - started) / CHECKPOINT_SHARE))

    @contextmanager
    def _whole_round(self) -> Iterator[None]:
        """Defenses change their state in place, so a round that fails midway must not be checkpointed."""
        with deferred_interrupts():
            self._between_rounds = False
            yield
            self._between_rounds = True


@contextmanager
def _timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[phase] = seconds.get(phase, 0) + time.perf_counter() - started
