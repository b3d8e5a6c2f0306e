"""What happens around every defense: malformed updates go first, and buffers are handled apart."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from raysim.defenses import kernels
from raysim.defenses.base import Defense, Server, Verdict
from raysim.defenses.batch import UpdateBatch


def defend(defense: Defense, batch: UpdateBatch, server: Server, state: Any) -> tuple[Verdict, Tensor]:
    """Run a defense on whole updates. Gives its verdict, and a mask of the well-formed updates.

    The verdict's update covers the whole flat vector, and adding it leaves the model finite.
    """
    layout = server.layout
    valid = kernels.finite_rows(batch.updates) & _variances_hold(batch, server)
    parameters = replace(batch, updates=batch.updates.columns(slice(0, layout.trainable)))
    verdict = defense.aggregate_kept(valid, parameters, server, state)
    update = verdict.update
    if update is None:
        return verdict, valid
    if layout.buffers:
        buffers = replace(batch, updates=batch.updates.columns(slice(layout.trainable, layout.size)))
        update = torch.cat([update, defense.aggregate_buffers(buffers.select(verdict.accepted))])
    return replace(verdict, update=update if (server.weights + update).isfinite().all() else None), valid


def _variances_hold(batch: UpdateBatch, server: Server) -> Tensor:
    holds = torch.ones(len(batch), dtype=torch.bool, device=server.weights.device)
    for entry in server.layout.buffers:
        if entry.name.endswith("running_var"):
            holds &= (batch.updates.columns(entry.span).dense() + server.weights[entry.span] >= 0).all(1)
    return holds.cpu()
