"""Repair of a recording's timestamps."""

import numpy as np
import pytest

from lidarsynth.importers.recordings.timestamps import create_timeline


@pytest.mark.parametrize(
    ("stamps", "expected_indices", "expected_note"),
    [
        ([0, 0.1, 0.2, 0.3], [0, 1, 2, 3], None),
        ([50, 50.2, 50.1, 50.3], [0, 2, 1, 3], "sorted by timestamp."),
        ([50, 50.1, 50.1, 50.2, 50.3], [0, 1, 3, 4], "without 1 with a repeated"),
        ([50, 50.1, 3, 3.1], [0, 1, 2, 3], "continue across each jump"),
        ([50, 50.1, 50.2, 999, 50.4, 50.5], [0, 1, 2, 3, 4, 5], "continue across each jump"),
        ([0, 50.1, 0, 50.3], [0, 1, 2, 3], "zero timestamp on 2 of 4"),
        ([7, 7, 7, 7], [0, 1, 2, 3], "times of recording"),
    ],
)
def test_timeline_recovers_the_sensor_period(stamps, expected_indices, expected_note):
    timeline = create_timeline(np.array(stamps, float), 900 + np.arange(len(stamps)) / 10)
    assert timeline.indices.tolist() == expected_indices
    np.testing.assert_allclose(np.diff(timeline.times), 0.1)
    assert [expected_note in note for note in timeline.notes] == ([True] if expected_note else [])


def test_times_increase_strictly_for_any_stamps():
    rng = np.random.default_rng(0)
    for _ in range(500):
        stamps, arrival_times = rng.choice([0, 0.1, 0.2, 0.3, 5, 1e9], (2, rng.integers(1, 9)))
        timeline = create_timeline(stamps, arrival_times if rng.random() < 0.7 else None)
        assert timeline.times[0] == 0
        assert (np.diff(timeline.times) > 0).all()
        assert len(set(timeline.indices)) == len(timeline.times) == len(timeline.stamps)
