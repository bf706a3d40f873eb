"""Sweeps of planes and vertical cylinders, from exact ray intersections."""

import numpy as np


def cast_sweep(*, sensor_height=1.7, slope=0.0, ceiling=None, cylinders=(), beam_count=32):
    """Return (P, 3) points from a level spinning sensor, and each one's cylinder index or -1.

    The ground rises by `slope` along x. `cylinders` holds x, y, radius and height. With `ceiling`,
    its height above the ground, the sensor is in a round room with a radius of 9 m.
    """
    azimuths, elevations = np.meshgrid(
        np.radians(np.arange(0, 360, 0.4)), np.radians(np.linspace(-25, 15, beam_count))
    )
    directions = np.stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)], -1)
    directions = directions.reshape(-1, 3)
    climbs = directions[:, 2] - slope * directions[:, 0]
    distances = np.where(climbs < 0, -sensor_height / climbs, np.inf)
    if ceiling:
        distances = np.where(climbs > 0, (ceiling - sensor_height) / climbs, distances).clip(max=9)
    labels = np.full(len(directions), -1)
    for index, (x, y, radius, height) in enumerate(cylinders):
        along = directions[:, :2] @ (x, y)
        discriminants = along**2 - x * x - y * y + radius**2
        hits = along - np.sqrt(discriminants.clip(0))
        is_hit = (discriminants > 0) & (hits > 0) & (hits < distances)
        is_hit &= hits * climbs + sensor_height < height
        distances[is_hit], labels[is_hit] = hits[is_hit], index
    in_range = distances < 60
    return (directions[in_range] * distances[in_range, None]).astype(np.float32), labels[in_range]
