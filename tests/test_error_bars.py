"""Error bars cover exact answers as often as they claim, in any units. `campaign_error_bars.py` tries more seeds."""

import pytest
from known_answers import every_known, misses

each_known = pytest.mark.parametrize("known", every_known(), ids=lambda known: known.name)


@each_known
def test_intervals_cover_the_answer(known):
    errors = [known.trial(seed)[0] for seed in range(known.seeds)]
    missed, most = misses(errors)
    assert missed <= most, errors


@each_known
def test_units_change_no_answer(known):
    assert known.changes()
    for change in known.changes():
        error, exact = known.trial(0, change)
        assert abs(error) < 4, change
        assert known.best is None or exact == pytest.approx(known.best, rel=known.gap), change
