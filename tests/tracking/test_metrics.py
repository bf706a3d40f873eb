"""IDF1, against cases computed from its definition and against an exhaustive search."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidarsynth.shards.records import Instances
from lidarsynth.tracking.metrics import IdentityCounts, count_identity_matches


def create_rows(x_by_id, point_count=100):
    boxes = np.zeros((len(x_by_id), 7), np.float32)
    boxes[:, 0] = list(x_by_id.values())
    ids = np.array(list(x_by_id), np.int32)
    return Instances(id=ids, box=boxes, point_count=np.full(len(ids), point_count))


def test_a_swap_after_six_of_ten_sweeps_scores_0_6():
    truth = create_rows({0: 0, 1: 5})
    predictions = [create_rows({7: 0, 8: 5})] * 6 + [create_rows({7: 5, 8: 0})] * 4
    counts = count_identity_matches(((truth, rows) for rows in predictions), 30)
    assert counts == IdentityCounts(12, 20, 20)
    assert counts.idf1 == pytest.approx(0.6)


def test_a_sparse_person_and_their_detection_are_ignored():
    frames = [
        (create_rows({0: 0}), create_rows({3: 0.4, 4: 9})),
        (create_rows({0: 0}, point_count=5), create_rows({3: 0})),
        (create_rows({0: 0}), create_rows({3: 0.6})),
    ]
    assert count_identity_matches(frames, 30) == IdentityCounts(1, 2, 3)


SWEEP_ROWS = st.dictionaries(st.integers(0, 3), st.sampled_from([0, 0.3, 0.7, 2]), max_size=4)


@given(st.lists(st.tuples(SWEEP_ROWS, SWEEP_ROWS), max_size=8))
def test_the_match_count_is_the_best_of_all_assignments(frames):
    expected = max(
        sum(
            abs(x - prediction.get(assignment[true_id], np.inf)) <= 0.5
            for truth, prediction in frames
            for true_id, x in truth.items()
        )
        for assignment in permutations(range(4))
    )
    rows = [(create_rows(truth), create_rows(prediction)) for truth, prediction in frames]
    assert count_identity_matches(rows, 30).match_count == expected
