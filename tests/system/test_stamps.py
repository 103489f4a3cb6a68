"""When a file's times can stand for its content."""

import os

import pytest

from haltline.system.stamps import Stamp, stamp_at

MS = 10**6
WHOLE = 1_700_000_000_000 * MS
FINE = WHOLE + 123


@pytest.mark.parametrize(
    ("modified", "changed", "moment", "expected"),
    [
        pytest.param(FINE, FINE, FINE + 10 * MS, False, id="within a tick"),
        pytest.param(FINE, FINE, FINE + 100 * MS, True, id="after a tick"),
        pytest.param(WHOLE, WHOLE, WHOLE + 1900 * MS, False, id="whole seconds, within a tick"),
        pytest.param(WHOLE, WHOLE, WHOLE + 2100 * MS, True, id="whole seconds, after a tick"),
        pytest.param(0, FINE, FINE + 10 * MS, False, id="just given an old time"),
        pytest.param(WHOLE, 0, WHOLE + 10 * MS, False, id="no time of change is kept"),
        pytest.param(2 * FINE, FINE, FINE + 100 * MS, True, id="given a time in the future"),
        pytest.param(FINE, FINE, FINE - 5000 * MS, False, id="the clock is behind"),
    ],
)
def test_a_stamp_settles_after_one_tick_of_its_file_system(modified, changed, moment, expected):
    assert Stamp(0o100644, 1, 1, modified, changed).had_settled(moment) is expected


def test_a_file_that_is_replaced_by_one_of_the_same_size_and_time_has_another_stamp(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (1, 1))
    before = stamp_at(tmp_path / "old")
    (tmp_path / "new").replace(tmp_path / "old")
    assert stamp_at(tmp_path / "old") not in (before, None)
    assert stamp_at(tmp_path / "new") is stamp_at(tmp_path / "old/below") is None
