"""Matching and average precision, against worked examples."""

import numpy as np
import pytest

from lidarsynth.models.detection.scoring import compute_average_precision, match_detections


def test_each_detection_takes_the_nearest_unmatched_person():
    people = np.array([[0, 0], [0.6, 0], [5, 0], [9, 0]])
    detections = np.array([[0.35, 0], [0.4, 0], [0.3, 0], [5, 0.4], [9, 0.51]])
    matches = match_detections(detections, people, np.array([True, True, False, True]))
    assert matches.truth_index.tolist() == [1, 0, -1, 2, -1]
    assert matches.is_true_positive.tolist() == [True, True, False, False, False]
    assert matches.is_false_positive.tolist() == [False, False, True, False, True]


def test_detections_without_people_are_false_positives():
    matches = match_detections(np.zeros((2, 7)), np.empty((0, 7)), np.empty(0, bool))
    assert matches.is_false_positive.all()


def test_average_precision_is_the_area_under_the_envelope():
    # The precisions at the three hits are 1, 2/4 and 3/5, and the fourth detection is ignored.
    is_true = np.array([1, 0, 0, 0, 1, 1], bool)
    is_false = np.array([0, 1, 1, 0, 0, 0], bool)
    assert compute_average_precision(is_true, is_false, 4) == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert compute_average_precision(is_true[:0], is_false[:0], 4) == 0
