"""What an actor does with a run's data: train a cohort, or test the model on a part of the test set."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from raysim.attacks import Attack, Attacker, DataStep, Samples, TrainingStep
from raysim.data import Images, Split
from raysim.defenses import Layout
from raysim.defenses.streams import stream
from raysim.training.fusion import fuse
from raysim.training.network import ModuleNetwork
from raysim.training.sgd import Training
from raysim.training.trainer import Trainer


@dataclass(frozen=True)
class Workload:
    """What stays the same through a run. It goes into the object store once."""

    seed: int
    data: Images
    order: NDArray[np.int64]  # client c owns the training samples order[bounds[c] : bounds[c + 1]]
    bounds: NDArray[np.int64]
    module: nn.Module
    layout: Layout
    training: Training
    attack: Attack

    def shard(self, client: int) -> NDArray[np.int64]:
        return self.order[self.bounds[client] : self.bounds[client + 1]]


@dataclass(frozen=True)
class Cohort:
    """Clients that train together. `ranks` holds those that attack in this round, with their ranks."""

    round: int
    clients: tuple[int, ...]
    ranks: dict[int, int]


@dataclass(frozen=True)
class Trained:
    updates: NDArray[np.float32]  # [clients, flat model]
    losses: NDArray[np.float32]


@dataclass(frozen=True)
class Test:
    span: slice


@dataclass(frozen=True)
class Tested:
    predictions: NDArray[np.int64]
    loss_sum: float
    triggered_predictions: NDArray[np.int64]  # for the attack's victims only


Task = Cohort | Test


def shared_tensor(array: NDArray[Any]) -> Tensor:
    """A view of an array in the object store. Torch cannot mark it read-only, so never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(array)
    # Small objects bypass the store and land at any address, and MKL's rounding depends on alignment.
    return tensor.clone() if tensor.data_ptr() % 64 else tensor


class Host:
    def __init__(self, workload: Workload, device: torch.device) -> None:
        self._workload, self._device = workload, device
        data, module, layout = workload.data, workload.module, workload.layout
        network = fuse(module, layout, data.image_shape) or ModuleNetwork(module, layout, device)
        self._trainer = Trainer(network, data.mean, data.std, device)
        self._train_set, self._test_set = self._on_device(data.train), self._on_device(data.test)

    def perform(self, task: Task, weights: NDArray[np.float32]) -> Trained | Tested:
        start = shared_tensor(weights).to(self._device)
        return self._train(task, start) if isinstance(task, Cohort) else self._test(task, start)

    def samples(self, cohort: Cohort, client: int) -> Samples:
        """A copy of what a client trains on in the cohort's round."""
        workload = self._workload
        indices = torch.tensor(workload.shard(client), device=self._device)
        samples = Samples(*(values.index_select(0, indices) for values in self._train_set))
        if client in cohort.ranks:
            attacker = Attacker(cohort.ranks[client], stream(workload.seed, "poison", cohort.round, client))
            for step in workload.attack.steps():
                if isinstance(step, DataStep):
                    samples = step.poison(samples, attacker)
        return samples

    def _train(self, cohort: Cohort, start: Tensor) -> Trained:
        workload = self._workload
        updates, losses = self._trainer.train(
            start,
            [self.samples(cohort, client) for client in cohort.clients],
            [stream(workload.seed, "training", cohort.round, client) for client in cohort.clients],
            workload.training,
            [step for step in workload.attack.steps() if cohort.ranks and isinstance(step, TrainingStep)],
        )
        return Trained(updates.cpu().numpy(), losses.cpu().numpy())

    def _test(self, test: Test, weights: Tensor) -> Tested:
        attack = self._workload.attack
        images, labels = (values[test.span] for values in self._test_set)
        triggered = attack.trigger.stamp(images[attack.victims(labels)])
        logits = self._trainer.logits(weights, torch.cat([images, triggered]))
        predictions = logits.argmax(1).cpu().numpy()
        loss_sum = float(cross_entropy(logits[: len(labels)].double(), labels, reduction="sum"))
        return Tested(predictions[: len(labels)], loss_sum, predictions[len(labels) :])

    def _on_device(self, split: Split) -> Samples:
        return Samples(shared_tensor(split.images).to(self._device), shared_tensor(split.labels).to(self._device))
