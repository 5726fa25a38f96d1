import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from jaxplan.core.differences import reward_change, success_change

SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 30))


def one_seed(helped, hurt, same):
    return np.array([[1.0] * helped + [-1.0] * hurt + [0.0] * same])


def assert_agrees(change):
    assert change.low - 1e-9 <= change.value <= change.high + 1e-9
    assert 0 <= change.p_value <= 1
    assert (change.low > 0 or change.high < 0) == (change.p_value < 0.05)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 100))
def test_one_seed_has_mcnemars_exact_test_and_an_interval_that_agrees(helped, hurt, same):
    assert_agrees(change := success_change(one_seed(helped, hurt, same)))
    expected = stats.binomtest(helped, helped + hurt).pvalue if helped + hurt else 1
    assert change.p_value == pytest.approx(expected)


@settings(derandomize=True, deadline=None)
@given(arrays(float, SHAPES, elements=st.sampled_from([1.0, 1.0, 0.0, -1.0])))
def test_the_interval_of_success_agrees_with_its_p_value_over_any_seeds(changes):
    assert_agrees(change := success_change(changes))
    assert success_change(-changes)[1:] == pytest.approx(
        (-change.high, -change.low, change.p_value)
    )


@settings(derandomize=True, deadline=None)
@given(arrays(float, SHAPES, elements=st.integers(-4, 10).map(lambda n: n / 10)))
def test_the_interval_of_reward_agrees_with_its_p_value_over_any_seeds(changes):
    if change := reward_change(changes):
        assert_agrees(change)
    else:
        assert np.ptp(changes.mean(0)) < 1e-6


@pytest.mark.parametrize(("helped", "hurt", "same"), [(9, 2, 56), (5, 1, 13), (1, 12, 3)])
def test_the_interval_is_that_of_sampling_the_melded_distributions(helped, hurt, same):
    rng, differing = np.random.default_rng(0), helped + hurt
    shares = rng.beta([[differing], [differing + 1]], [[same + 1], [same]], (2, 200_000))
    low, high = (
        np.quantile(shares * (2 * rng.beta(a, b, 200_000) - 1), tail, axis=1)
        for a, b, tail in ((helped, hurt + 1, 0.025), (helped + 1, hurt, 0.975))
    )
    change = success_change(one_seed(helped, hurt, same))
    assert (change.low, change.high) == pytest.approx((low.min(), high.max()), abs=3e-3)


def test_with_no_task_that_differs_the_interval_is_clopper_and_pearsons():
    most = stats.binomtest(0, 20).proportion_ci().high
    assert success_change(one_seed(0, 0, 20)) == pytest.approx((0, -most, most, 1))


def test_one_seeds_rewards_have_scipys_paired_t_test():
    own, other = np.random.default_rng(0).random((2, 1, 25))
    expected = stats.ttest_rel(own[0], other[0])
    assert reward_change(own - other)[1:] == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_seeds_alone_have_the_t_test_over_seeds():
    by_seed = np.array([0.1, 0.2, 0.4])
    changes, expected = by_seed[:, None] + [1e-5, -1e-5] * 20, stats.ttest_1samp(by_seed, 0)
    assert reward_change(changes)[1:] == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue), abs=1e-4
    )
