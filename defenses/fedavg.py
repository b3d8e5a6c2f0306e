from typing import Literal

import torch
from torch import Tensor

from raysim.defenses import kernels
from raysim.defenses.base import Defense, Server, Verdict
from raysim.defenses.batch import UpdateBatch


class FedAvg(Defense):
    """The mean of all updates; no defense at all.

    McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data".

    weights: `samples` weighs each update by its client's sample count, `uniform` weighs all alike.
    """

    name = "fedavg"
    weights: Literal["samples", "uniform"] = "samples"

    def aggregate(self, batch: UpdateBatch, server: Server, state: None) -> Verdict:
        return Verdict.accept_all(self._mean(batch), batch)

    def aggregate_buffers(self, batch: UpdateBatch) -> Tensor:
        return self._mean(batch)

    def _mean(self, batch: UpdateBatch) -> Tensor:
        weights = batch.samples if self.weights == "samples" else torch.ones(len(batch))
        return kernels.weighted_sum(batch.updates, weights / weights.sum())
