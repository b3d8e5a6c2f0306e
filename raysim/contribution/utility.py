"""The game of a round: how good a model each coalition's updates would have made."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from raysim.contribution.base import Contribution, Floats
from raysim.contribution.game import Coalitions, Game
from raysim.defenses import Server, UpdateBatch
from raysim.defenses.local_model import LocalModel

COALITIONS_PER_JOB = 16  # fixed, so that rounding does not depend on the number of actors
MOST_FLOATS = 2**25  # of the models in one job
WORST_LOSS = 1e6


class GameValue(Contribution):
    """A coalition's model is the global one plus the weighted mean of its updates, with no retraining.

    utility: the model's negative `loss` on the validation set, or its `accuracy`, which ties often.
    validation: the size of that set, which comes from `data.holdout`.
    """

    utility: Literal["loss", "accuracy"] = "loss"
    validation: int = 1000

    def check(self) -> None:
        super().check()
        self.require("validation", self.validation >= 1, "at least 1")

    @property
    def holdout_needed(self) -> int:
        return self.validation

    def values(self, game: Game, rng: np.random.Generator | int = 0) -> Floats:
        """Each player's value in any game. `rng` may be a seed."""
        self.check_round_size(game.players)
        return self._solve(game, np.random.default_rng(rng))

    def measure(self, batch: UpdateBatch, aggregate: Tensor, server: Server) -> tuple[Floats, int]:
        game = self.game_of(batch, server)
        return self.values(game, server.rng("contribution")), game.evaluations

    def game_of(self, batch: UpdateBatch, server: Server) -> Game:
        run = server.workers(utilities, server.weights, batch.updates.dense(), self.validation, self.utility)
        samples = batch.samples.numpy()
        per_job = max(1, min(COALITIONS_PER_JOB, MOST_FLOATS // server.layout.size))

        def evaluate(coalitions: Coalitions) -> Floats:
            held = coalitions * samples
            shares = torch.from_numpy(held / held.sum(1, keepdims=True).clip(min=1)).float()
            return torch.cat(run([(part,) for part in shares.split(per_job)])).numpy()

        return Game(len(batch), evaluate)

    def _solve(self, game: Game, rng: np.random.Generator) -> Floats:
        raise NotImplementedError


def utilities(model: LocalModel, weights: Tensor, updates: Tensor, count: int, kind: str, shares: Tensor) -> Tensor:
    # From the end of the holdout, since a defense's root set lies at its start.
    images, labels = (values[-count:] for values in model.holdout)
    logits = model.logits(torch.addmm(weights, shares, updates), model.normalise(images))
    if kind == "accuracy":
        return (logits.argmax(2) == labels).double().mean(1)
    right = logits.gather(2, labels.expand(len(logits), -1).unsqueeze(2)).squeeze(2)
    return -(logits.logsumexp(2) - right).double().mean(1).nan_to_num(WORST_LOSS).clamp(max=WORST_LOSS)
