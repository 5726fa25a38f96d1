import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxplan.analysis import calibration, estimates, probing
from jaxplan.core.differences import success_change


def test_one_seed_has_wilsons_interval():
    wins = np.array([[1] * 30 + [0] * 10])
    expected = stats.binomtest(30, 40).proportion_ci(method="wilson")
    assert estimates.success_rate(wins) == pytest.approx((0.75, *expected), abs=1e-4)


def test_seeds_that_agree_leave_the_interval_as_it_was_and_others_widen_it():
    row = np.arange(40) < 20
    alone = estimates.success_rate(row[None])
    assert estimates.success_rate(np.tile(row, (3, 1))) == pytest.approx(alone)
    apart = estimates.success_rate(np.arange(40) < np.array([[16], [20], [24]]))
    # The seeds' means are 0.4, 0.5 and 0.6, and t is 4.303 at two degrees of freedom.
    assert apart.high - 0.5 == pytest.approx(np.hypot(alone.high - 0.5, 0.4303 / 3**0.5), abs=1e-4)


@pytest.mark.parametrize("seed_spread", [0, 0.7])
def test_intervals_cover_the_truth_and_equal_methods_seldom_differ(seed_spread):
    rng, covered, differing = np.random.default_rng(0), 0, 0
    for _ in range(300):
        ease = rng.normal(0, 1.5, 60) + rng.normal(0, seed_spread, (2, 3, 1))
        wins, others = rng.logistic(size=ease.shape) < ease
        estimate = estimates.success_rate(wins)
        covered += estimate.low <= 0.5 <= estimate.high
        differing += success_change(1.0 * wins - others).p_value < 0.05
    assert covered >= 280
    assert differing <= 20


def test_a_change_on_a_few_tasks_is_no_surer_for_being_repeated():
    wins = np.tile(np.arange(50) < 3, (5, 1))
    assert success_change(1.0 * wins).p_value == pytest.approx(2 / 2**3)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=20))
def test_auroc_is_the_share_of_pairs_in_the_right_order(steps):
    pairs = [np.sign(a - b) / 2 + 0.5 for a, x in steps for b, y in steps if x and not y]
    measured = calibration.auroc(*map(np.array, zip(*steps, strict=True)))
    assert measured == pytest.approx(np.mean(pairs) if pairs else np.nan, nan_ok=True)


def test_calibration_worked_by_hand():
    chances, wrong = np.array([0.2, 0.2, 0.2, 0.2, 0.8, 0.8]), np.array([0, 0, 0, 1, 1, 1], bool)
    figures = calibration.calibration(chances, wrong, np.arange(6))
    assert figures["error"] == pytest.approx((4 * 0.05 + 2 * 0.2) / 6)
    assert figures["brier"] == pytest.approx((5 * 0.04 + 0.64) / 6)
    assert figures["auroc"].value == pytest.approx(7.5 / 9)


def test_a_probe_finds_a_planted_direction_and_memorises_nothing():
    rng = np.random.default_rng(0)
    truth, noise, folds = rng.random(300) < 0.2, rng.normal(size=(300, 200)), np.arange(300) % 5
    planted = noise + np.outer(truth, rng.normal(size=200))
    found, chance = (
        calibration.auroc(probing.held_out_scores(states, truth, folds), truth)
        for states in (planted, noise)
    )
    assert found > 0.99
    assert 0.38 < chance < 0.62
