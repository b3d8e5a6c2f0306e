"""Some defenses compare the clients' models, and their other versions compare the updates."""

from typing import Literal

from torch import Tensor

from raysim.defenses import kernels
from raysim.defenses.base import Server
from raysim.defenses.batch import UpdateBatch

Compared = Literal["models", "updates"]


def gram_of(compared: Compared, batch: UpdateBatch, server: Server) -> Tensor:
    """The Gram matrix of the clients' trainable parameters or of their updates, on the CPU."""
    if compared == "updates":
        return kernels.distance_gram(batch.updates).cpu()
    return kernels.shifted_gram(batch.updates, server.parameters).cpu()
