"""Norm clipping, weak DP and centered clipping."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from raysim.defenses import CenteredClipping, NormClipping, WeakDP, defend
from tests.defenses.helpers import batch_of, clipped, honest, judge, server_for


@pytest.mark.parametrize(("bound", "step"), [("median", [2.2, 2]), (1, [0.44, 0.72])])
def test_norm_clipping(bound, step):
    verdict = judge(NormClipping(bound=bound), [[0, 1], [30, 40], [5, 0]], samples=[2, 2, 1])
    assert_allclose(verdict.update, step, rtol=1e-6)
    assert_allclose(verdict.scores["norm"], [1, 50, 5])


def test_weak_dp_adds_fresh_noise_in_proportion_to_the_bound():
    updates = honest(width=20_000)
    plain = judge(NormClipping(), updates).update
    first, second = (
        judge(WeakDP(noise=0.01), updates, server_for(20_000, round=round)).update - plain for round in (1, 2)
    )
    assert first.std() == pytest.approx(0.01 * np.median(np.linalg.norm(updates, axis=1)), rel=0.02)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize(("bound", "iterations"), [("median", 1), ("median", 3), (0.2, 2)])
def test_centered_clipping_agrees_with_a_plain_float64_version(bound, iterations):
    defense, server = CenteredClipping(bound=bound, iterations=iterations), server_for(40)
    state, centre, steps = defense.init(server), np.zeros(40), []
    for seed in range(4):
        updates = honest(seed)
        updates[:3] *= -20
        for _ in range(iterations):
            radius = np.median(np.linalg.norm(updates - centre, axis=1)) if bound == "median" else bound
            centre = centre + clipped(updates - centre, radius).mean(0)
        steps.append((defend(defense, batch_of(updates), server, state)[0].update, centre))
    for step, expected in steps:
        assert_allclose(step, expected, atol=1e-6)
