"""Decoding Velodyne data packets with velodyne-decoder."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
import yaml

from lidarsynth.errors import InvalidFileError
from lidarsynth.extras import import_extra
from lidarsynth.importers.recordings.points import build_points
from lidarsynth.shards.records import Points

_SAMPLED_PACKETS = 5
_MAX_STATUS_PACKETS = 15_000
"""An HDL-64E sends its calibration once in 4,160 packets."""
_HDL32E_ID = b"\x21"
_VLP16_ID = b"\x22"
_VLP16_PACKET_MICROSECONDS = (663.6, 1327.1)
"""Between packets, with dual and single returns. An HDL-32E has 276 and 553."""
_MAX_RANGE = 300.0
"""Metres, for the Alpha Prime."""
_DECODE_HINT = "Record the PointCloud2 topic of its ROS driver, or export the sweeps as PCD files."


@dataclass(frozen=True)
class VelodyneModel:
    """What the decoder needs besides the packets. Most models need nothing."""

    name: str | None = None
    """A member of `velodyne_decoder.Model`."""
    calibration: str | None = None
    """YAML."""
    product_id: bytes | None = None
    """Replaces each packet's last byte."""

    @classmethod
    def from_packets(cls, path: Path, packets: Iterator[bytes]) -> Self:
        """Recognise the models that their packets' product id does not identify.

        Args:
            path: The recording, for error messages.
            packets: The data packets from the start of the recording.

        Returns:
            The model.

        Raises:
            InvalidFileError: The sensor is an HDL-64E whose calibration is not in the packets.
        """
        first_packets = list(islice(packets, _SAMPLED_PACKETS))
        # The last two bytes are a constant return mode and model id, or a cycling status.
        if len({packet[-2:] for packet in first_packets}) < 2:
            return cls(product_id=_VLP16_ID if _is_early_vlp16(first_packets) else None)
        hdl64e = import_extra("velodyne_decoder", "recordings").hdl64e
        try:
            with warnings.catch_warnings(action="ignore"):
                all_packets = chain(first_packets, islice(packets, _MAX_STATUS_PACKETS))
                status = hdl64e.read_status_info(all_packets)
        except (ValueError, KeyError) as error:
            reason = f"has HDL-64E packets without a whole calibration ({error}). {_DECODE_HINT}"
            raise InvalidFileError(path, reason) from error
        if status["Calibration Time"] is None:
            raise InvalidFileError(path, f"is from an uncalibrated HDL-64E. {_DECODE_HINT}")
        calibration = yaml.safe_dump(hdl64e.status_info_to_calib_dict(status))
        return cls(f"HDL64E_{status['Model']}", calibration)


class VelodyneDecoder:
    """Decodes the sweeps of one sensor.

    Args:
        path: The recording, for error messages.
        model: The sensor.
    """

    def __init__(self, path: Path, model: VelodyneModel) -> None:
        self._path = path
        self._product_id = model.product_id
        self._library = import_extra("velodyne_decoder", "recordings")
        config = self._library.Config(max_range=_MAX_RANGE, timestamp_first_packet=True)
        if model.name:
            config.model = getattr(self._library.Model, model.name)
            config.calibration = self._library.Calibration.from_string(model.calibration)
        self._decoder = self._library.ScanDecoder(config)

    def decode_sweep(self, packets: list[tuple[float, bytes]], stamp: float) -> Points:
        """Decode the packets of one sweep.

        Args:
            packets: The packets, each with its arrival time in seconds.
            stamp: The arrival time that the points' times count from.

        Returns:
            The points, with x forward, y left and z up.

        Raises:
            InvalidFileError: The decoder does not support the sensor's model.
        """
        if not packets:
            return Points(np.empty((0, 3), np.float32))
        if self._product_id:
            packets = [(time, data[:-1] + self._product_id) for time, data in packets]
        library = self._library
        vector = library.PacketVector([library.VelodynePacket(*packet) for packet in packets])
        try:
            # `as_pcl_structs` relies on calls that NumPy has deprecated.
            _, rows = self._decoder.decode(vector)
        except RuntimeError as error:
            reason = f"has Velodyne packets that cannot be decoded ({error}). {_DECODE_HINT}"
            raise InvalidFileError(self._path, reason) from error
        records = rows.view([(field.name, np.float32) for field in library.PointField])[:, 0]
        records["time"] += packets[0][0] - stamp
        return build_points(records, 0.0)


def _is_early_vlp16(packets: list[bytes]) -> bool:
    """Test for a VLP-16 whose firmware sends the HDL-32E's product id, by its packet rate."""
    if len(packets) < 2 or not packets[0].endswith(_HDL32E_ID):
        return False
    microseconds = [int.from_bytes(packet[-6:-2], "little") for packet in packets]
    interval = np.abs(np.diff(microseconds)).min()
    return bool(np.isclose(interval, _VLP16_PACKET_MICROSECONDS, rtol=0.01).any())
