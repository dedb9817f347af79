import numpy as np
import pytest

from seqport.errors import UsageError
from seqport.metrics import mean_interval, paired_interval

SCORES = np.linspace(0, 1, 400)


@pytest.mark.parametrize(("confidence", "z"), [(0.95, 1.96), (0.8, 1.282)])
def test_the_interval_agrees_with_normal_theory(confidence, z):
    margin = z * SCORES.std() / np.sqrt(SCORES.size)
    mean, low, high = mean_interval(SCORES, confidence=confidence)
    assert mean == pytest.approx(0.5)
    assert (mean - low, high - mean) == pytest.approx((margin, margin), rel=0.15)


def test_the_seed_alone_decides_the_interval():
    assert mean_interval(SCORES, seed=1) == mean_interval(SCORES, seed=1) != mean_interval(SCORES, seed=2)


def test_pairing_sees_a_steady_gain_that_the_spread_of_rows_would_hide():
    assert mean_interval(SCORES).high > mean_interval(SCORES + 0.01).low
    assert paired_interval(SCORES, SCORES + 0.01) == pytest.approx((0.01, 0.01, 0.01))


def test_bad_input_is_explained():
    with pytest.raises(UsageError, match="not 2 and 1"):
        paired_interval([0, 1], [0])
    with pytest.raises(UsageError, match="between 0 and 1"):
        mean_interval([0, 1], confidence=95)
    with pytest.raises(UsageError, match="at least one"):
        mean_interval([])
