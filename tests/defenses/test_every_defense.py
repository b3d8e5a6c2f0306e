"""What must hold for every defense in the catalogue."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from raysim.defenses import DEFENSES, Entry, FedAvg, Layout, Median, StarFL, defend
from raysim.results.snapshot import restore_snapshot, write_snapshot
from tests.defenses.helpers import batch_of, judge, server_for

VARIANTS = [*(cls() for cls in DEFENSES), StarFL(clusters="gap"), StarFL(similarity="points", rule=Median())]
every_defense = pytest.mark.parametrize("defense", VARIANTS, ids=lambda defense: defense.name)


def honest(seed=0, count=10, width=40):
    return 0.1 + 0.05 * np.random.default_rng(seed).normal(size=(count, width))


def batch_norm_server():
    """Two parameters, a running mean that stands at 0 and a running variance that stands at 1."""
    buffers = (Entry("norm.running_mean", (1,), 2), Entry("norm.running_var", (1,), 3))
    layout = Layout((Entry("weight", (2,), 0),), buffers, slice(0, 2))
    return replace(server_for(4), layout=layout, weights=torch.tensor([0.0, 0, 0, 1]))


@every_defense
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_non_finite_update_is_rejected_and_changes_nothing(defense, poison):
    updates = honest()
    updates[4, 7] = poison
    server = server_for(40)
    verdict, valid = defend(defense, batch_of(updates), server, defense.init(server))
    without = judge(defense, np.delete(updates, 4, 0), clients=[0, 1, 2, 3, 5, 6, 7, 8, 9])
    assert valid.tolist() == [row != 4 for row in range(10)]
    assert not verdict.accepted[4]
    assert_array_equal(verdict.accepted[valid], without.accepted)
    assert_allclose(verdict.update, without.update, atol=1e-7)


@every_defense
def test_with_no_valid_update_the_model_stays(defense):
    verdict = judge(defense, np.full((3, 5), np.nan))
    assert verdict.update is None
    assert not verdict.accepted.any()


@every_defense
@pytest.mark.parametrize("count", [1, 2, 10])
@pytest.mark.parametrize("update", [[0.3, -0.7, 0.1], [0, 0, 0]])
def test_equal_updates_give_that_update_round_after_round(defense, count, update):
    server = server_for(3, per_round=count)
    state = defense.init(server)
    for _ in range(3):
        verdict, _ = defend(defense, batch_of([update] * count), server, state)
        assert verdict.accepted.all()
        assert_allclose(verdict.update, update, atol=1e-6)


@pytest.mark.parametrize("defense", [Median(), StarFL()], ids=lambda defense: defense.name)
def test_a_huge_finite_update_does_no_harm(defense):
    updates = honest()
    updates[2] = 1e30
    verdict = judge(defense, updates)
    assert verdict.update.abs().max() < 0.3
    assert all(scores.isfinite().all() for scores in verdict.scores.values())


def test_an_update_that_would_overflow_the_model_is_not_applied():
    server = replace(server_for(2), weights=torch.tensor([3e38, 0.0]))
    assert judge(FedAvg(), [[3e38, 1]], server).update is None


@every_defense
def test_row_order_does_not_matter_and_the_batch_is_left_alone(defense):
    updates = honest()
    updates[:3, :10] += 1
    order = np.random.default_rng(1).permutation(10)
    server = server_for(40)
    batch = batch_of(updates[order], clients=order)
    shuffled, _ = defend(defense, batch, server, defense.init(server))
    verdict = judge(defense, updates)
    assert_array_equal(shuffled.accepted, verdict.accepted[order])
    assert_allclose(shuffled.update, verdict.update, atol=1e-6)
    assert_array_equal(batch.updates.dense(), updates[order].astype(np.float32))


@every_defense
def test_a_restored_state_gives_the_same_verdicts(defense):
    def play(state, round):
        clients = np.random.default_rng(round).permutation(14)[:10]
        return defend(defense, batch_of(honest(round), clients=clients), server_for(40, round=round), state)[0]

    state, restored = defense.init(server_for(40)), defense.init(server_for(40))
    play(state, 1)
    file = io.BytesIO()
    write_snapshot(state, file)
    restore_snapshot(restored, io.BytesIO(file.getvalue()))
    for round in (2, 3):
        unbroken, resumed = play(state, round), play(restored, round)
        assert_array_equal(resumed.update, unbroken.update)
        for name, scores in unbroken.scores.items():
            assert_array_equal(resumed.scores[name], scores)


@every_defense
def test_running_means_of_0_and_2_give_1(defense):
    verdict = judge(defense, [[1, 1, 0, 0], [1, 1, 2, 0]], batch_norm_server())
    assert verdict.update.tolist() == [1, 1, 1, 0]


@every_defense
def test_a_negative_variance_is_rejected(defense):
    verdict = judge(defense, [[1, 1, 0, -1.5], [1, 1, 0, -0.5], [1, 1, 0, -0.5]], batch_norm_server())
    assert verdict.accepted.tolist() == [False, True, True]


def test_rounding_never_takes_a_variance_below_zero():
    for count in range(2, 30):
        assert -1 <= judge(FedAvg(), [[1, 1, 0, -1]] * count, batch_norm_server()).update[3] < -0.999


@pytest.mark.parametrize("defense", [Median(), StarFL(rate=3)], ids=lambda defense: defense.name)
def test_wild_statistics_are_outvoted_and_never_reversed_or_scaled(defense):
    updates = [[1, 1, 1e30, 1e30], [1, 1, -0.1, 0.5], [1, 1, 0.25, 0.5], [1, 1, -0.2, 0.5], [1, 1, 0.3, 0.5]]
    assert judge(defense, updates, batch_norm_server()).update[2:].tolist() == [0.25, 0.5]


def test_fedavg_weighs_by_samples_or_alike():
    updates, samples = [[0, 4], [4, 0]], [1, 3]
    assert judge(FedAvg(), updates, samples=samples).update.tolist() == [3, 1]
    assert judge(FedAvg(weights="uniform"), updates, samples=samples).update.tolist() == [2, 2]


def test_the_median_of_an_even_count_lies_between_the_middle_values():
    assert judge(Median(), [[1], [2], [4], [100]], samples=[1, 1, 1, 50]).update.tolist() == [3]
