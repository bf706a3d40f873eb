"""The numbers in file names: counters, timestamps and dates."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from lidarsynth.importers.clouds.frame_names import choose_number_pattern

_DATE_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_.t ]{0,2}"
    r"(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)(\d*)"
)
_TIME_OF_DAY = re.compile(r"(?<!\d)(\d\d)([-_.:])(\d\d)\2(\d\d)(?=[-_.]\d{3})")
_SECONDS_PER_UNIT = {
    "s": Decimal(1),
    "ms": Decimal("1e-3"),
    "us": Decimal("1e-6"),
    "ns": Decimal("1e-9"),
}
_UNIT_SUFFIX = re.compile(r"[_ ]?(s|ms|us|ns)(?:ec)?(?![a-z])")
_EPOCH_SECONDS = (10**8, 2**32)
_MIN_PERIOD = Decimal("0.002")
"""Seconds. The units differ by 1,000, so one unit puts a step between this and 2 s."""
_MAX_EPOCH_PERIOD = 3600
_MIN_TIMESTAMP_STEP = 2000
"""Integers that advance by less, and are not Unix time, are frame numbers."""


@dataclass(frozen=True)
class NameField:
    """One number that all the file names of a recording have."""

    prefix: str
    """The text before it."""
    texts: list[str]
    """Its digits in each name."""
    values: list[Decimal]
    """Its value in each name: seconds for a timestamp."""
    is_timestamp: bool

    @property
    def distinct_count(self) -> int:
        """The number of different values."""
        return len(set(self.values))


def parse_name_fields(paths: list[Path]) -> tuple[list[NameField], str]:
    """Split file names into their numbers.

    A date with a time is one number, as are seconds followed by their fraction.

    Args:
        paths: The files of one directory.

    Returns:
        The numbers from left to right, and the text after the last. There are no numbers if the
        names do not all have the same count of them.
    """
    stems = _replace_dates([path.stem.casefold() for path in paths])
    number_pattern = choose_number_pattern(stems)
    tokens = [number_pattern.split(stem) for stem in stems]
    if len({len(row) for row in tokens}) != 1:
        return [], ""
    columns = [list(column) for column in zip(*tokens, strict=True)]
    fields: list[NameField] = []
    for index in range(1, len(columns), 2):
        prefix = columns[index - 1][0]
        texts = columns[index]
        suffix = columns[index + 1][0]
        joined = _join_fraction(fields[-1], texts) if fields and len(prefix) == 1 else None
        if joined:
            fields[-1] = joined
            continue
        values = [Decimal(text) for text in texts]
        scale = find_time_unit(values, suffix)
        values = [value * (scale or 1) for value in values]
        fields.append(
            NameField(prefix=prefix, texts=texts, values=values, is_timestamp=scale is not None)
        )
    return fields, columns[-1][0]


def estimate_step(tracks: list[list[Decimal]]) -> Decimal:
    """Estimate the increment between consecutive frames, ignoring gaps.

    Args:
        tracks: The frame numbers or timestamps of each track.

    Returns:
        The increment, or 0 if no track has two different values.
    """
    steps = sorted(
        current - previous
        for values in tracks
        for previous, current in pairwise(sorted(set(values)))
    )
    if not steps:
        return Decimal(0)
    lower_quartile = steps[(len(steps) - 1) // 4]
    regular = [step for step in steps if 2 * step < 3 * lower_quartile]
    return regular[len(regular) // 2]


def _replace_dates(stems: list[str]) -> list[str]:
    """Write each date and time as Unix seconds, if every name has a valid one."""
    dates = [match for stem in stems if (match := _DATE_TIME.search(stem))]
    # 20240131_000042 is a date and a frame number.
    is_counter = all("0000" in match[0][-6:-2] for match in dates)
    with suppress(ValueError):
        if len(dates) == len(stems) and not is_counter:
            return [_DATE_TIME.sub(_format_date, stem, count=1) for stem in stems]
        if all(_TIME_OF_DAY.search(stem) for stem in stems):
            return [_TIME_OF_DAY.sub(_format_time_of_day, stem, count=1) for stem in stems]
    return stems


def _format_date(match: re.Match[str]) -> str:
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    timestamp = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    fraction = f".{match[7]}" if match[7] else ""
    return f"{timestamp.timestamp():.0f}{fraction}"


def _format_time_of_day(match: re.Match[str]) -> str:
    timestamp = datetime.fromisoformat(f"2000-01-01T{match[1]}:{match[3]}:{match[4]}Z")
    return f"{timestamp.timestamp():.0f}"


def _join_fraction(seconds: NameField, texts: list[str]) -> NameField | None:
    """Combine whole seconds with the following number, if that is ms, us or ns."""
    digit_count = max(map(len, texts))
    if digit_count not in (3, 6, 9) or not all(map(str.isdecimal, [*seconds.texts, *texts])):
        return None
    integer_seconds = [Decimal(text) for text in seconds.texts]
    if digit_count < 9 and not is_unix_time(integer_seconds[0]):
        return None
    fractions = [Decimal(text).scaleb(-digit_count) for text in texts]
    values = [
        second + fraction for second, fraction in zip(integer_seconds, fractions, strict=True)
    ]
    if 0 < estimate_step([values]) < 2 * _MIN_PERIOD or len(set(fractions)) == 1 < len(
        set(integer_seconds)
    ):
        return None
    joined = [str(value) for value in values]
    return NameField(prefix=seconds.prefix, texts=joined, values=values, is_timestamp=True)


def is_unix_time(seconds: Decimal) -> bool:
    """Return whether `seconds` is a Unix time between 1973 and 2106."""
    return _EPOCH_SECONDS[0] <= seconds < _EPOCH_SECONDS[1]


def find_time_unit(values: list[Decimal], suffix: str) -> Decimal | None:
    """Return the seconds in one unit of a timestamp, or None for a counter."""
    if match := _UNIT_SUFFIX.match(suffix):
        return _SECONDS_PER_UNIT[match[1]]
    step = estimate_step([values])
    scales = _SECONDS_PER_UNIT.values()
    for scale in scales:
        if is_unix_time(values[0] * scale) and _MIN_PERIOD <= step * scale <= _MAX_EPOCH_PERIOD:
            return scale
    if step >= _MIN_TIMESTAMP_STEP:
        return next((scale for scale in scales if step * scale < 1000 * _MIN_PERIOD), None)
    has_fraction = any(value != int(value) for value in values)
    return Decimal(1) if has_fraction else None
