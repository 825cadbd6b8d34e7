"""The random operators draw from the right distributions. Bounds are five standard errors wide."""

import math

import numpy as np
import pytest

import tensorkiln
from formula import formula

COUNT = 40_000
NOISE = 5 / math.sqrt(COUNT)


def draw(target, body, inputs="", **feeds):
    return tensorkiln.build(formula(inputs, body), target=target).run(feeds)


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (11, np.float64)])
def test_uniform(target, code, dtype):
    y = draw(target, f"y = RandomUniform<shape=[{COUNT}], low=2.0, high=6.0, dtype={code}>()")["y"]
    assert y.dtype == dtype
    shares = np.histogram(y, bins=4, range=(2, 6))[0] / COUNT
    assert shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(shares, 0.25, atol=NOISE * math.sqrt(0.25 * 0.75))


def test_normal(target):
    x = np.zeros(COUNT, np.float32)
    z = (draw(target, "y = RandomNormalLike<mean=3.0, scale=2.0>(x)", "float[n] x", x=x)["y"] - 3) / 2
    for bound in (-2, -1, 0, 1, 2):
        share = (1 + math.erf(bound / math.sqrt(2))) / 2
        assert np.mean(z < bound) == pytest.approx(share, abs=NOISE * math.sqrt(share * (1 - share)))


def test_bernoulli(target):
    p = np.repeat(np.float32([[0], [0.2], [1]]), COUNT, axis=1)
    never, sometimes, always = draw(target, "y = Bernoulli(p)", "float[3,n] p", p=p)["y"].mean(axis=1)
    assert (never, sometimes, always) == (0, pytest.approx(0.2, abs=NOISE * 0.4), 1)


def test_multinomial(target):
    logits = np.float32([[0, -np.inf, math.log(3)]])
    y = draw(target, f"y = Multinomial<sample_size={COUNT}>(x)", "float[1,3] x", x=logits)["y"]
    assert set(y[0]) == {0, 2}
    assert np.mean(y == 0) == pytest.approx(0.25, abs=NOISE * math.sqrt(0.25 * 0.75))


def test_nodes_and_neighbours_are_independent_unless_seeded_alike(target):
    node = f"RandomNormal<shape=[{COUNT}]"
    drawn = draw(target, f"y = {node}>(); y2 = {node}>(); y3 = {node}, seed=7.0>(); y4 = {node}, seed=7.0>()")
    assert abs(np.mean(drawn["y"] * drawn["y2"])) < NOISE
    assert abs(np.mean(drawn["y"][1:] * drawn["y"][:-1])) < NOISE
    np.testing.assert_array_equal(drawn["y3"], drawn["y4"])
