"""Recognising recording files by name, for the recording readers and the cloud readers."""

from pathlib import Path

BAG_SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
PCAP_SUFFIXES = (".pcap", ".pcapng")
OSF_SUFFIX = ".osf"
WHOLE_SWEEP_HINT = "Add --detect to `lidarsynth predict`, or run `lidarsynth import recording`."


def is_recording_file(path: Path) -> bool:
    """Return whether `path` is named as a bag, an MCAP file, a packet capture or an OSF file."""
    return path.name.lower().endswith((*BAG_SUFFIXES, *PCAP_SUFFIXES, OSF_SUFFIX))
