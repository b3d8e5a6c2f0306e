"""The parts of a round that need no Ray."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raysim import load_config
from raysim.results.summary import detection_rates
from raysim.simulation.experiment import prepare
from raysim.simulation.metrics import measure, split_test_set
from raysim.simulation.participants import draw_clients, form_cohorts
from raysim.training.host import Cohort, Host
from raysim.training.trainer import Trainer

CPU = torch.device("cpu")


@given(st.integers(0, 100), st.integers(1, 100), st.sets(st.integers(0, 19), max_size=10))
def test_a_ban_changes_the_draw_only_by_replacing_the_banned(seed, round, banned):
    free, nobody = draw_clients(seed, round, np.ones(20, bool), 8)
    drawn, turned_away = draw_clients(seed, round, ~np.isin(np.arange(20), list(banned)), 8)
    assert (len(set(free)), len(set(drawn)), nobody) == (8, 8, [])
    assert set(turned_away) == set(free) & banned
    assert set(free) - banned <= set(drawn) <= set(range(20)) - banned


def test_clients_are_drawn_evenly():
    drawn = [draw_clients(0, round, np.ones(20, bool), 10)[0] for round in range(1000)]
    assert np.bincount(np.ravel(drawn)) == pytest.approx([500] * 20, abs=60)


def test_cohorts_group_like_sizes_and_keep_steered_attackers_apart():
    def members(apart):
        cohorts = form_cohorts(1, [0, 1, 2, 3, 4], np.array([5, 50, 6, 40, 7]), 3, {3: 0}, apart)
        return [(cohort.clients, cohort.ranks) for cohort in cohorts]

    assert members(apart=False) == [((1, 3, 4), {3: 0}), ((2, 0), {})]
    assert members(apart=True) == [((3,), {3: 0}), ((1, 4), {}), ((2, 0), {})]


def test_shards_and_initial_weights_do_not_depend_on_attack_or_defense():
    first, second = prepare(load_config("demo")), prepare(load_config("demo", attack="none", defense="median"))
    assert np.array_equal(first.workload.order, second.workload.order)
    assert torch.equal(first.initial_weights, second.initial_weights)
    assert (len(first.adversary.ranks), len(second.adversary.ranks)) == (6, 0)


def test_an_attacker_without_source_images_is_idle():
    experiment = prepare(load_config("demo", "partition={name: dirichlet, alpha: 0.1}", "attack.fraction=1"))
    workload = experiment.workload
    holders = {client for client in range(20) if 5 in workload.data.train.labels[workload.shard(client)]}
    assert 0 < len(holders) < 20
    assert set(experiment.adversary.attacking(3, range(20))) == holders == set(range(20)) - experiment.adversary.idle


def test_the_trigger_reaches_the_model_and_no_other_data_changes(monkeypatch):
    experiment = prepare(load_config("demo", "train.epochs=1"))
    workload, seen = experiment.workload, []
    before = workload.data.sha256()
    normalise = Trainer._normalise
    monkeypatch.setattr(Trainer, "_normalise", lambda self, images: normalise(self, seen.append(images) or images))

    def stamped_images_seen(ranks):
        seen.clear()
        Host(workload, CPU).perform(Cohort(3, (0, 1), ranks), experiment.initial_weights.numpy())
        images = torch.cat(seen).unique(dim=0)
        return int((workload.attack.trigger.stamp(images) == images).all((1, 2, 3)).sum())

    assert stamped_images_seen({0: 0}) == (workload.data.train.labels[workload.shard(0)] == 5).sum() > 0
    assert stamped_images_seen({}) == 0
    assert workload.data.sha256() == before


@pytest.mark.parametrize("source", [5, None])
@pytest.mark.parametrize("backdoored", [False, True])
def test_asr_of_a_perfect_classifier(source, backdoored, monkeypatch):
    experiment = prepare(load_config("demo", {"attack.source": source}))
    data, attack = experiment.workload.data, experiment.config.attack
    images, labels = torch.from_numpy(data.test.images), data.test.labels
    answers = {image.numpy().tobytes(): label for image, label in zip(images, labels, strict=True)}
    for image, label in zip(attack.trigger.stamp(images), labels, strict=True):
        answers[image.numpy().tobytes()] = 7 if backdoored else label
    monkeypatch.setattr(Trainer, "logits", lambda _, __, x: torch.eye(10)[[answers[i.numpy().tobytes()] for i in x]])
    monkeypatch.setattr("raysim.simulation.metrics.TEST_CHUNK", 200)

    host = Host(experiment.workload, CPU)
    parts = [host.perform(test, experiment.initial_weights.numpy()) for test in split_test_set(data)]
    metrics = measure(parts, data, attack)

    assert (metrics["main_accuracy"], metrics["base_accuracy"], metrics["asr"]) == (1, 1, backdoored)
    assert metrics["loss"] == pytest.approx(np.log(np.e + 9) - 1)


def test_detection_rates_leave_dormant_attackers_out():
    # Poisoned: 2 caught, 1 missed. Dormant: 2 rejected. Honest: 3 accepted, 1 rejected.
    columns = {"malicious": "111110000", "attacking": "111000000", "accepted": "001001110"}
    clients = pa.table({name: [flag == "1" for flag in flags] for name, flags in columns.items()})
    assert detection_rates(clients) == pytest.approx({"dacc": 5 / 7, "fpr": 1 / 4, "fnr": 1 / 3})
