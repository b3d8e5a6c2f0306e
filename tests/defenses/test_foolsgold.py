from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.metrics.pairwise import cosine_similarity

from raysim.defenses import FoolsGold, defend
from tests.defenses.helpers import batch_of, judge, server_for


def reference_weights(sums):
    cosines = cosine_similarity(sums) - np.eye(len(sums))
    nearest = cosines.max(1)
    for i, j in permutations(range(len(sums)), 2):
        if nearest[i] < nearest[j]:
            cosines[i, j] *= nearest[i] / nearest[j]
    weights = np.clip(1 - cosines.max(1), 0, 1)
    weights /= weights.max()
    weights[weights == 1] = 0.99
    return np.clip(logit(weights) + 0.5, 0, 1)


@pytest.mark.parametrize("divide_by", ["count", "weight"])
def test_rounds_agree_with_a_plain_float64_version(divide_by):
    rng = np.random.default_rng(0)
    defense, server = FoolsGold(divide_by=divide_by), server_for(12, last_layer=slice(6, 12))
    state, sums = defense.init(server), np.zeros((12, 6))
    for _ in range(6):
        clients = rng.permutation(12)[:10]
        updates = rng.normal(size=(10, 12)) + 9 * (clients < 4)[:, None]
        sums[clients] += updates[:, 6:]
        weights = reference_weights(sums[clients])
        verdict, _ = defend(defense, batch_of(updates, clients), server, state)
        assert_allclose(verdict.scores["weight"], weights, atol=1e-5)
        assert_array_equal(verdict.accepted, weights > 0)
        assert_allclose(verdict.update, weights @ updates / (10 if divide_by == "count" else weights.sum()), atol=1e-5)
        assert not verdict.accepted[clients < 4].any()


def test_a_round_of_sybils_alone_is_skipped():
    verdict = judge(FoolsGold(), [[0.3, -0.7, 0.1], [0.6, -1.4, 0.2], [0.3, -0.7, 0.1]])
    assert verdict.update is None
    assert not verdict.accepted.any()


def test_sums_that_pass_the_largest_float_spoil_no_later_round():
    defense, server = FoolsGold(), server_for(2)
    state = defense.init(server)
    for _ in range(3):
        verdict, _ = defend(defense, batch_of([[3e38, 0], [3e38, 0], [0, 3]]), server, state)
        assert verdict.update.tolist() == [0, 1]
