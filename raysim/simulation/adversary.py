"""Who is malicious, and what they do on the driver. No defense ever sees this."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from raysim.attacks import TrainingStep, UpdateStep
from raysim.defenses import Server, UpdateBatch
from raysim.defenses.streams import stream
from raysim.training.host import Workload


class Adversary:
    def __init__(self, workload: Workload, count: int) -> None:
        self._attack = workload.attack
        # The head of one permutation, so a larger share of attackers includes a smaller one.
        drawn = stream(workload.seed, "attackers").permutation(len(workload.bounds) - 1)[:count].tolist()
        self.ranks: dict[int, int] = {client: rank for rank, client in enumerate(drawn)}
        labels = workload.data.train.labels
        # Attackers that hold nothing to attack with. They train honestly, and count as dormant.
        self.idle = {c for c in drawn if not self._attack.can_attack(torch.from_numpy(labels[workload.shard(c)]))}

    @property
    def trains_apart(self) -> bool:
        """Whether attackers need cohorts of their own; poisoned data alone does not call for that."""
        return any(isinstance(step, TrainingStep) for step in self._attack.steps())

    def attacking(self, round: int, clients: Iterable[int]) -> dict[int, int]:
        """Those of the clients that attack in this round, with their ranks."""
        if not self._attack.strikes_in(round):
            return {}
        return {client: self.ranks[client] for client in clients if client in self.ranks and client not in self.idle}

    def craft(self, batch: UpdateBatch, attacking: Iterable[int], server: Server) -> UpdateBatch:
        """The batch after the attackers have rewritten their own rows."""
        steps = [step for step in self._attack.steps() if isinstance(step, UpdateStep)]
        if not steps:
            return batch
        own = torch.isin(batch.clients, torch.tensor(list(attacking), dtype=torch.int64))
        if not own.any():
            return batch
        updates = batch.updates.select(own).dense()
        for step in steps:
            updates = step.craft(updates, server)
        return replace(batch, updates=batch.updates.with_rows(own, updates))
