"""NNM and bucketing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import trim_mean

from raysim.defenses import NNM, Bucketing, FedAvg, Krum
from tests.defenses.helpers import honest, judge, server_for


@pytest.mark.parametrize(("setting", "f"), [("auto", 3), (1, 1)])
def test_nnm_agrees_with_a_plain_float64_version_and_hands_its_f_on(setting, f):
    updates = honest()
    means = updates[cdist(updates, updates).argsort(1)[:, : 10 - f]].mean(1)
    assert_allclose(judge(NNM(f=setting), updates).update, trim_mean(means, f / 10), atol=1e-7)


def test_nnm_accepts_the_clients_within_the_accepted_means():
    verdict = judge(NNM(f=1, rule=Krum()), [[0], [1], [2], [5], [100]])
    assert verdict.update.tolist() == [2]
    assert verdict.accepted.tolist() == [True, True, True, True, False]
    assert verdict.scores["mixed_into"].tolist() == [0.8, 1, 1, 1, 0.2]


@pytest.mark.parametrize(("size", "sizes"), [(1, [1] * 10), (2, [2] * 5), (3, [3, 3, 3, 1]), (50, [10])])
def test_bucketing_gives_its_rule_the_means_of_the_buckets(size, sizes):
    updates = honest()
    verdict = judge(Bucketing(size=size), updates)
    buckets = verdict.scores["bucket"].numpy().astype(int)
    assert np.bincount(buckets).tolist() == sizes
    means = [updates[buckets == bucket].mean(0) for bucket in range(len(sizes))]
    assert_allclose(verdict.update, np.median(means, axis=0), atol=1e-7)


def test_a_bucket_weighs_as_much_as_its_clients():
    assert_allclose(judge(Bucketing(size=3, rule=FedAvg()), honest()).update, honest().mean(0), atol=1e-7)


def test_buckets_change_with_the_round_and_their_clients_share_the_verdict():
    first, second = (judge(Bucketing(rule=Krum()), honest(), server_for(40, round=round)) for round in (1, 2))
    assert first.scores["bucket"].tolist() != second.scores["bucket"].tolist()
    assert first.accepted.sum() == 2
    assert_allclose(first.update, honest()[first.accepted.numpy()].mean(0), atol=1e-7)
