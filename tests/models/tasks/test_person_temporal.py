"""Heading decoding and smoothing, against exhaustive search and dense least squares."""

from itertools import product

import numpy as np
import pytest

from lidarsynth.models.tasks import person_temporal
from lidarsynth.models.tasks.person_temporal import decode_headings, smooth_skeletons

BINS = np.arange(16) * np.pi / 8


def make_intervals(frame_count, seconds=0.1):
    return np.r_[np.inf, np.full(frame_count - 1, seconds)]


def make_logits(headings, azimuths, reversed_bonus):
    """Score each heading and its opposite, which gets `reversed_bonus` more."""
    cosines = np.cos(azimuths - headings[:, None])
    return np.logaddexp(8 * cosines, -8 * cosines + np.asarray(reversed_bonus)[:, None])


def test_turning_person_keeps_sides_through_reversed_frames():
    rng = np.random.default_rng(0)
    headings = np.linspace(0, 5, 30)
    azimuths = BINS + rng.uniform(0, 7, (30, 1))
    bonus = np.full(30, -3.0)
    bonus[[0, 11, 12, 13, 29]] = 2
    logits = make_logits(headings, azimuths, bonus)

    decoded, certainties = decode_headings(logits, azimuths, make_intervals(30))
    single, single_certainties = decode_headings(logits, azimuths, np.full(30, np.inf))

    assert np.cos(decoded - headings).min() > np.cos(0.35)
    assert certainties.min() > 0.95
    assert np.array_equal(np.cos(single - headings) < 0, bonus > 0)
    assert single_certainties == pytest.approx(1 / (1 + np.exp(-abs(bonus))), abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_decoding_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, (5, 4))
    azimuths = np.arange(4) * np.pi / 2 + rng.uniform(0, 7, (5, 1))
    variance = person_temporal._HEADING_RESOLUTION**2 + (person_temporal._TURN_RATE * 0.25) ** 2

    def score_path(path):
        turns = np.diff(azimuths[range(5), path])
        transitions = np.exp((np.cos(turns) - 1) / variance) + person_temporal._JUMP_PROBABILITY
        return logits[range(5), path].sum() + np.log(transitions).sum()

    best_path = max(map(list, product(range(4), repeat=5)), key=score_path)
    decoded, _ = decode_headings(logits, azimuths, make_intervals(5, 0.25))
    assert decoded == pytest.approx(azimuths[range(5), best_path])


def make_noisy_skeletons(rng, times):
    phases = rng.uniform(0, 7, (24, 3))
    joints = 0.2 * np.sin(4 * times[:, None, None] + phases)
    errors = np.full((len(times), 24), 0.06)
    axes = rng.normal(size=(len(times), 24, 2, 3))
    return joints, joints + rng.normal(0, 0.03, joints.shape), axes, errors


def test_smoothing_reduces_noise_and_ignores_an_uncertain_outlier():
    joints, noisy, axes, errors = make_noisy_skeletons(np.random.default_rng(0), np.arange(60) / 20)
    noisy[30, 20] += 0.4
    errors[30, 20] = 0.6
    smoothed, _ = smooth_skeletons(noisy, axes, errors, make_intervals(60, 0.05))
    assert np.std(smoothed - joints) < 0.75 * 0.03
    assert np.linalg.norm(smoothed[30, 20] - joints[30, 20]) < 0.1


def test_smoothing_commutes_with_any_translation_of_each_frame():
    rng = np.random.default_rng(1)
    _, noisy, axes, errors = make_noisy_skeletons(rng, np.arange(12) / 10)
    shifts = rng.normal(0, 5, (12, 1, 3))
    expected, _ = smooth_skeletons(noisy, axes, errors, make_intervals(12))
    shifted, _ = smooth_skeletons(noisy + shifts, axes, errors, make_intervals(12))
    assert shifted - shifts == pytest.approx(expected, abs=1e-9)


def test_smoothing_equals_dense_least_squares_for_each_sequence():
    rng = np.random.default_rng(2)
    intervals = rng.uniform(0.03, 0.3, 14)
    times = intervals.cumsum()
    intervals[[0, 6, 7]] = np.inf
    _, noisy, axes, errors = make_noisy_skeletons(rng, times)
    errors *= rng.uniform(0.3, 3, errors.shape)
    _, smoothed_axes = smooth_skeletons(noisy, axes, errors, intervals)

    for frames in (slice(0, 6), slice(6, 7), slice(7, 14)):
        steps = np.diff(times[frames])[:, None]
        velocity_changes = np.diff(np.diff(np.eye(len(steps) + 1), axis=0) / steps, axis=0)
        variances = person_temporal._ACCELERATION_DENSITY * (steps[1:] + steps[:-1]) / 2
        weights = 1 / (person_temporal._INDEPENDENT_ERROR_FRACTION * errors[frames, 5])
        design = np.vstack([np.diag(weights), velocity_changes / np.sqrt(variances)])
        targets = np.zeros((len(design), 3))
        targets[: len(weights)] = weights[:, None] * axes[frames, 5, 0]
        assert smoothed_axes[frames, 5, 0] == pytest.approx(np.linalg.lstsq(design, targets)[0])
