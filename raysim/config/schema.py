"""Every setting of a run."""

from collections.abc import Sequence
from typing import Literal

from raysim.attacks import ATTACKS, Attack, NoAttack
from raysim.data import DATASETS, IID, PARTITIONS, Dataset, Digits, Partition
from raysim.defenses import DEFENSES, Defense, FedAvg, SettingError
from raysim.defenses.settings import Component, Settings
from raysim.models import MLP, MODELS, Model
from raysim.training.sgd import Training

CATALOG: dict[type[Component], Sequence[type[Component]]] = {
    Defense: DEFENSES,
    Attack: ATTACKS,
    Model: MODELS,
    Dataset: DATASETS,
    Partition: PARTITIONS,
}
SMALLEST_SHARE = 1e-4  # of a GPU or a core; Ray counts in these steps


class Clients(Settings):
    """`per_round` of `count` clients are drawn each round; null draws all."""

    count: int = 20
    per_round: int | None = None

    def check(self) -> None:
        self.require("count", self.count >= 1, "at least 1")
        self.require("per_round", 1 <= self.drawn <= self.count, f"from 1 to clients.count, {self.count}")

    @property
    def drawn(self) -> int:
        return self.count if self.per_round is None else self.per_round


class Engine(Settings):
    """Where and how the clients run. Only `cohort` and `threads` touch the result, and only its rounding."""

    address: str | None = None
    actors: int | Literal["auto", "per-client"] = "auto"
    gpus_per_actor: float | Literal["auto"] = "auto"
    cohort: int | Literal["auto"] = "auto"
    threads: int | Literal["auto"] = "auto"

    def check(self) -> None:
        for key in ("actors", "cohort", "threads"):
            value = getattr(self, key)
            self.require(key, isinstance(value, str) or value >= 1, "at least 1, or auto")
        share = self.gpus_per_actor
        self.require(
            "gpus_per_actor",
            share in ("auto", 0) or SMALLEST_SHARE <= float(share) <= 1,
            "0, 0.0001 to 1, or auto",
        )
        if self.actors == "per-client":
            self.require("cohort", self.cohort in ("auto", 1), "1 or auto when each client has its own actor")


class Config(Settings):
    seed: int = 0
    rounds: int = 30
    eval_every: int = 1
    checkpoint_seconds: float = 60.0
    data: Dataset = Digits()
    partition: Partition = IID()
    model: Model = MLP()
    clients: Clients = Clients()
    train: Training = Training()
    attack: Attack = NoAttack()
    defense: Defense = FedAvg()
    engine: Engine = Engine()

    def check(self) -> None:
        self.require("seed", self.seed >= 0, "at least 0")
        self.require("rounds", self.rounds >= 1, "at least 1")
        self.require("eval_every", self.eval_every >= 0, "at least 0")
        self.require("checkpoint_seconds", self.checkpoint_seconds >= 0, "at least 0")
        attack = self.attack
        if not attack.steps() or attack.fraction == 0:
            return
        if attack.first_round > self.rounds:
            problem = f"{attack.name} would first strike in round {attack.first_round}, after the last, {self.rounds}"
            raise SettingError("attack.every" if attack.start is None else "attack.start", problem)
        if self.attackers == 0:
            raise SettingError("attack.fraction", f"{attack.fraction} of {self.clients.count} clients is nobody")

    @property
    def attackers(self) -> int:
        """How many clients are malicious: the nearest whole number, halves rounded up."""
        return int(self.attack.fraction * self.clients.count + 0.5 + 1e-9) if self.attack.steps() else 0
