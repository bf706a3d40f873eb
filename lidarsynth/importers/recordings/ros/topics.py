"""Choosing the topic that holds a bag's sweeps."""

import re
from collections.abc import Collection
from pathlib import Path

from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.recordings.ouster import format_conversion_hint
from lidarsynth.importers.recordings.ros.messages import (
    LIVOX_TYPES,
    POINT_CLOUD_TYPE,
    VELODYNE_TYPE,
)
from lidarsynth.importers.recordings.ros.storage import Channel

CLOUD_TYPES = (POINT_CLOUD_TYPE, *LIVOX_TYPES)
SWEEP_TYPES = (*CLOUD_TYPES, VELODYNE_TYPE)
_UNREADABLE_LIDAR_TYPE = re.compile(r"Packet|(?<!Laser)Scan|PointCloud")
_MAX_LISTED_TOPICS = 8


def select_channel(path: Path, sweep_channels: list[Channel], topic: str | None) -> Channel:
    """Select the channel that `topic` names, or else the only one.

    Args:
        path: The recording, for error messages.
        sweep_channels: The one or more channels of `SWEEP_TYPES` that have messages.
        topic: The user's choice, with or without its leading slash.

    Returns:
        The channel. Without `topic`, clouds take precedence over packets.

    Raises:
        InvalidFileError: There are several and `topic` is None, or `topic` is not among them.
    """
    if topic is None:
        clouds = [channel for channel in sweep_channels if channel.message_type in CLOUD_TYPES]
        candidates = clouds or sweep_channels
    else:
        candidates = [
            item for item in sweep_channels if item.topic.lstrip("/") == topic.lstrip("/")
        ]
    if len(candidates) == 1 or (candidates and topic):
        return candidates[0]
    cause = "has several point-cloud topics" if topic is None else f"has no clouds on {topic}"
    topics = ", ".join(sorted(channel.topic for channel in sweep_channels))
    raise InvalidFileError(path, f"{cause}. Give --topic with one of {topics}.")


def describe_missing_clouds(path: Path, channels: Collection[Channel]) -> str:
    """Return the cause and the remedy for a bag whose `channels` have no readable sweep."""
    for channel in channels:
        if channel.message_type.startswith("ouster") and "Packet" in channel.message_type:
            hint = format_conversion_hint(path)
            return f"has no PointCloud2 topic, only Ouster packets such as {channel}: {hint}"
        if channel.message_type in SWEEP_TYPES:
            return f"has no readable message on its topic {channel}. Record it again."
    lidar_channels = [item for item in channels if _UNREADABLE_LIDAR_TYPE.search(item.message_type)]
    descriptions = sorted(set(map(str, lidar_channels or channels)))
    listed = ", ".join(descriptions[:_MAX_LISTED_TOPICS]) or "no messages"
    if len(descriptions) > _MAX_LISTED_TOPICS:
        listed += f" and {len(descriptions) - _MAX_LISTED_TOPICS} more"
    remedy = "Play it through the sensor's driver, and record" if lidar_channels else "Record"
    return f"has no PointCloud2 topic; it has {listed}. {remedy} the driver's point-cloud topic."
