"""Turning a recording's timestamps into strictly increasing times."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F64, I64
from lidarsynth.shards.continuity import DEFAULT_RATE

_MAX_REORDER_SECONDS = 1.0
"""A stamp that is further behind an earlier one is a jump of the clock, not a late message."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """The T sweeps to use, in playback order."""

    indices: I64
    """(T,) each sweep's index in the recorded order."""
    stamps: F64
    """(T,) seconds on the recording's clock, which may jump."""
    times: F64
    """(T,) strictly increasing seconds from the first sweep."""
    notes: list[str]
    """What was repaired, each to follow the recording's name."""


def create_timeline(
    stamps: F64, arrival_times: F64 | None = None, rate: float | None = None
) -> Timeline:
    """Order sweeps in time, and repair missing, repeated and out-of-order stamps.

    Args:
        stamps: (N,) the sensor's timestamps in seconds, in the recorded order.
        arrival_times: (N,) the recorder's timestamps. With them, a stamp of 0 counts as unset.
        rate: Sweeps a second, for when no timestamps are usable. By default, `DEFAULT_RATE`.

    Returns:
        The timeline. It omits only sweeps that repeat another's stamp.
    """
    stamps, notes = _replace_unset_stamps(stamps, arrival_times, rate or DEFAULT_RATE)
    indices = np.arange(len(stamps))
    is_late = np.diff(stamps) <= 0
    if not is_late.any():
        return Timeline(indices, stamps, stamps - stamps[0], notes)
    index = int(is_late.argmax()) + 1
    cause = (
        f"has timestamps out of order: sweep {index} is at {stamps[index]:.3f} s, after one at "
        f"{stamps[index - 1]:.3f} s."
    )
    if (np.maximum.accumulate(stamps) - stamps).max() > _MAX_REORDER_SECONDS:
        notes.append(
            f"{cause} The recorded order is kept, and times continue across each jump. Check the "
            "sensor's clock."
        )
        return Timeline(indices, stamps, _bridge_clock_jumps(stamps, arrival_times), notes)
    sorted_stamps, indices = np.unique(stamps, return_index=True)
    repeat_count = len(stamps) - len(indices)
    omitted = f", without {repeat_count} with a repeated timestamp" if repeat_count else ""
    notes.append(f"{cause} The sweeps are sorted by timestamp{omitted}.")
    return Timeline(indices, sorted_stamps, sorted_stamps - sorted_stamps[0], notes)


def _replace_unset_stamps(
    stamps: F64, arrival_times: F64 | None, rate: float
) -> tuple[F64, list[str]]:
    """Return stamps without the values that a driver left at zero or constant, and notes."""
    count = len(stamps)
    if count > 1 and len(np.unique(stamps)) < max(count / 2, 2):
        cause = "has timestamps that are zero or mostly repeated"
        if arrival_times is not None and 2 * len(np.unique(arrival_times)) > count:
            return arrival_times, [f"{cause}, so the times of recording are used."]
        return np.arange(count) / rate, [f"{cause}, so {rate:g} Hz is assumed. Check --rate."]
    is_unset = stamps == 0
    # A simulator's clock starts at zero.
    is_unset[0] &= count > 1 and stamps[1] > _MAX_REORDER_SECONDS
    if arrival_times is None or not is_unset.any():
        return stamps, []
    delay = np.median((arrival_times - stamps)[~is_unset])
    note = f"has a zero timestamp on {is_unset.sum()} of {count} sweeps, which get their time"
    return np.where(is_unset, arrival_times - delay, stamps), [f"{note} of recording."]


def _bridge_clock_jumps(stamps: F64, arrival_times: F64 | None) -> F64:
    """Return (N,) times in which each jump lasts as long as the recorder measured, or a period."""
    intervals = np.diff(stamps)
    forward_intervals = intervals[intervals > 0]
    period = np.median(forward_intervals) if len(forward_intervals) else 1 / DEFAULT_RATE
    if arrival_times is not None:
        arrival_intervals = np.diff(arrival_times)
        if 0.5 * period < np.median(arrival_intervals) < 2 * period:
            is_jump = np.abs(intervals - arrival_intervals) > _MAX_REORDER_SECONDS
            intervals = np.where(is_jump, arrival_intervals, intervals)
    return np.r_[0, np.where(intervals > 0, intervals, period).cumsum()]
