import numpy as np
import torch

from raysim.defenses import Entry, Layout, Server, UpdateBatch, defend
from raysim.defenses.kernels import BlockMatrix


def honest(seed=0, count=10, width=40):
    return 0.1 + 0.05 * np.random.default_rng(seed).normal(size=(count, width))


def batch_of(updates, clients=None, samples=None):
    updates = torch.tensor(np.asarray(updates), dtype=torch.float32)
    count = len(updates)
    return UpdateBatch(
        BlockMatrix.of(updates.split(3)),
        torch.arange(count) if clients is None else torch.tensor(clients),
        torch.ones(count, dtype=torch.int64) if samples is None else torch.tensor(samples),
    )


def server_for(width, per_round=10, last_layer=None, round=1):
    layout = Layout((Entry("weight", (width,), 0),), (), last_layer or slice(0, width))
    return Server(
        weights=torch.zeros(width), layout=layout, population=100, per_round=per_round, rounds=50, round=round
    )


def judge(defense, updates, server=None, **batch):
    """The verdict on one batch, from a fresh state."""
    batch = batch_of(updates, **batch)
    server = server or server_for(batch.updates.width)
    return defend(defense, batch, server, defense.init(server))[0]


def clipped(updates, bound):
    return updates * np.minimum(1, bound / np.linalg.norm(updates, axis=1, keepdims=True))
