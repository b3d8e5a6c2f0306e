"""Exact Shapley's evaluations as ordinary PyTorch code: build, load and test each coalition's model."""

import copy
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch
from torch import Tensor, nn

REPEATS = 3
LAYOUTS = {
    "loop, a thread for each core": {"spread": False, "channels_last": False},
    "loop, a thread for each core, channels-last": {"spread": False, "channels_last": True},
    "loop, a process for each core": {"spread": True, "channels_last": False},
    "loop, a process for each core, channels-last": {"spread": True, "channels_last": True},
}


def time_coalitions(
    model: nn.Module, inputs: Tensor, labels: Any, clients: int, cores: int, spread: bool, channels_last: bool
) -> list[float]:
    """The seconds that all 2ⁿ coalitions take, once the processes have started and warmed up."""
    processes = cores if spread else 1
    work = partial(evaluate, model, inputs, torch.tensor(labels), clients, cores // processes, channels_last)
    shares = [range(first, 2**clients, processes) for first in range(processes)]
    seconds = []
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        list(pool.map(work, [share[:100] for share in shares]))
        for _ in range(REPEATS):
            started = time.perf_counter()
            list(pool.map(work, shares))
            seconds.append(time.perf_counter() - started)
    return seconds


@torch.inference_mode()
def evaluate(
    model: nn.Module, inputs: Tensor, labels: Tensor, clients: int, threads: int, channels_last: bool, codes: range
) -> list[float]:
    torch.set_num_threads(threads)
    model = copy.deepcopy(model).eval()
    if channels_last:
        model = model.to(memory_format=torch.channels_last)
    start = copy.deepcopy(model.state_dict())
    # The values of the updates do not change the work.
    updates = {name: 0.01 * torch.randn(clients, *tensor.shape) for name, tensor in start.items()}
    losses = []
    for code in codes:
        members = [client for client in range(clients) if code >> client & 1]
        weights = {name: w + updates[name][members].mean(0) if members else w for name, w in start.items()}
        model.load_state_dict(weights)
        losses.append(float(nn.functional.cross_entropy(model(inputs), labels)))
    return losses
