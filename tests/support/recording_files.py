"""Bags, MCAP files and packet captures, written with the writers of rosbags and dpkt."""

import struct
from functools import cache

import dpkt
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

START_TIME = 1_700_000_000.0
BAG_KINDS = (
    "ros1",
    "ros1-bz2",
    "ros1-lz4",
    "db3",
    "db3-message",
    "db3-file",
    "mcap",
    "mcap-storage",
    "mcap-file",
)
"""The storage, and its compression."""
XYZI = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("intensity", "<f4")])
VLP16_ELEVATIONS_DEG = np.array([-15, 1, -13, 3, -11, 5, -9, 7, -7, 9, -5, 11, -3, 13, -1, 15])
VLP16_PACKET_SECONDS = 24 * 55.296e-6
_DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
_DEFINITIONS = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "livox_ros_driver2/msg/CustomPoint": (
        "uint32 offset_time\nfloat32 x\nfloat32 y\nfloat32 z\nuint8 reflectivity\nuint8 tag\n"
        "uint8 line"
    ),
    "livox_ros_driver2/msg/CustomMsg": (
        "std_msgs/Header header\nuint64 timebase\nuint32 point_num\nuint8 lidar_id\n"
        "uint8[3] rsvd\nCustomPoint[] points"
    ),
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp\nuint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header\nVelodynePacket[] packets",
    "ouster_ros/msg/PacketMsg": "uint8[] buf",
    "pandar_msgs/msg/PandarScan": "uint8[] data",
}


@cache
def _load_typestore(is_ros1):
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
    for name, definition in _DEFINITIONS.items():
        if name not in typestore.types:
            typestore.register(get_types_from_msg(definition, name))
    return typestore


def make_sweep(seed, count=300):
    """Return (count, 3) float32 points within 20 m of the sensor."""
    rng = np.random.default_rng(seed)
    return rng.uniform((-20, -20, -2), (20, 20, 1), (count, 3)).astype(np.float32)


def make_records(xyz, dtype=XYZI, **columns):
    records = np.zeros(xyz.shape[:-1], dtype)
    for name, values in {"x": xyz[..., 0], "y": xyz[..., 1], "z": xyz[..., 2], **columns}.items():
        records[name] = values
    return records


def make_pose(position=(0, 0, 0), yaw_deg=0.0, roll_deg=0.0):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xz", [roll_deg, yaw_deg], degrees=True).as_matrix()
    pose[:3, 3] = position
    return pose


def apply_pose(pose, xyz):
    return xyz @ pose[:3, :3].T + pose[:3, 3]


class BagWriter:
    """A context manager that writes one of `BAG_KINDS`. `path` is the file or the directory."""

    def __init__(self, directory, kind="mcap", name="walk"):
        storage, _, compression = kind.partition("-")
        self._is_ros1 = storage == "ros1"
        self._typestore = _load_typestore(self._is_ros1)
        self._connections = {}
        self.path = directory / (f"{name}.bag" if self._is_ros1 else name)
        if self._is_ros1:
            self._writer = rosbag1.Writer(self.path)
            self._writer.chunk_threshold = 12_000
            if compression:
                self._writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
            return
        plugin = rosbag2.StoragePlugin["MCAP" if storage == "mcap" else "SQLITE3"]
        self._writer = rosbag2.Writer(self.path, version=9, storage_plugin=plugin)
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            self._writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)

    def __enter__(self):
        self._writer.open()
        return self

    def __exit__(self, *_exception):
        self._writer.close()

    def create_message(self, type_name, *values, **fields):
        return self._typestore.types[type_name.replace("/", "/msg/")](*values, **fields)

    def create_time(self, seconds):
        return self.create_message("builtin_interfaces/Time", *divmod(round(seconds * 1e9), 10**9))

    def create_header(self, seconds, frame="lidar"):
        sequence = {"seq": 0} if self._is_ros1 else {}
        stamp = self.create_time(seconds)
        return self.create_message("std_msgs/Header", stamp=stamp, frame_id=frame, **sequence)

    def write_message(self, topic, seconds, message):
        type_name = message.__msgtype__
        store = self._typestore
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, type_name, typestore=store
            )
        serialise = store.serialize_ros1 if self._is_ros1 else store.serialize_cdr
        data = serialise(message, type_name)
        self._writer.write(self._connections[topic], round(seconds * 1e9), data)

    def write_cloud(
        self,
        records,
        stamp,
        *,
        topic="/points",
        frame="lidar",
        arrival=None,
        row_padding=0,
        **changes,
    ):
        """Write (N,) or (H, W) `records`. `changes` replace fields of the message."""
        records = np.atleast_2d(records)
        height, width = records.shape
        fields = [
            self.create_message(
                "sensor_msgs/PointField", name, offset, _DATATYPES[dtype.str[1:]], 1
            )
            for name, (dtype, offset) in records.dtype.fields.items()
        ]
        rows = np.pad(records.view(np.uint8), [(0, 0), (0, row_padding)], constant_values=255)
        values = {
            "header": self.create_header(stamp, frame),
            "height": height,
            "width": width,
            "fields": fields,
            "is_bigendian": records.dtype[0].byteorder == ">",
            "point_step": records.itemsize,
            "row_step": rows.shape[1],
            "data": rows.ravel(),
            "is_dense": False,
        }
        message = self.create_message("sensor_msgs/PointCloud2", **values | changes)
        self.write_message(topic, stamp if arrival is None else arrival, message)

    def write_transform(self, parent, child, stamp, pose, topic="/tf"):
        translation = self.create_message("geometry_msgs/Vector3", *pose[:3, 3])
        transform = self.create_message(
            "geometry_msgs/Transform", translation, self._create_quaternion(pose)
        )
        header = self.create_header(stamp, parent)
        stamped = self.create_message("geometry_msgs/TransformStamped", header, child, transform)
        self.write_message(topic, stamp, self.create_message("tf2_msgs/TFMessage", [stamped]))

    def write_odometry(self, parent, child, stamp, pose):
        create = self.create_message
        position = create("geometry_msgs/Point", *pose[:3, 3])
        pose = create("geometry_msgs/Pose", position, self._create_quaternion(pose))
        zero = create("geometry_msgs/Vector3", 0, 0, 0)
        twist = create("geometry_msgs/Twist", zero, zero)
        message = create(
            "nav_msgs/Odometry",
            self.create_header(stamp, parent),
            child,
            create("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            create("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )
        self.write_message("/odom", stamp, message)

    def _create_quaternion(self, pose):
        quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
        return self.create_message("geometry_msgs/Quaternion", *quaternion)


def write_bag(directory, kind="mcap", *, indices=range(6), name="walk", point_count=300):
    """Write `make_sweep(index)` at 10 Hz, and return the bag's path."""
    with BagWriter(directory, kind, name) as bag:
        for index in indices:
            records = make_records(make_sweep(index, point_count), intensity=index)
            bag.write_cloud(records, START_TIME + index / 10)
    return bag.path


def get_storage_file(bag_path):
    return bag_path if bag_path.is_file() else next(bag_path.glob(f"{bag_path.name}*"))


def make_vlp16_packets(seconds, *, radius=5.0, start_device_time=100.0):
    """Return (seconds, data) packets of a VLP-16 at 10 Hz, inside a vertical cylinder."""
    counts = np.round(radius / np.cos(np.radians(VLP16_ELEVATIONS_DEG)) / 0.002).astype(int)
    firings = b"".join(struct.pack("<HB", count, 50) for count in counts) * 2
    packets = []
    for time in np.arange(0, seconds, VLP16_PACKET_SECONDS).tolist():
        block_times = time + np.arange(12) * VLP16_PACKET_SECONDS / 12
        azimuths = np.round(block_times * 360_000).astype(int) % 36_000
        blocks = b"".join(b"\xff\xee" + struct.pack("<H", angle) + firings for angle in azimuths)
        microseconds = round((start_device_time + time) % 3600 * 1e6)
        packets.append((time, blocks + struct.pack("<IBB", microseconds, 0x37, 0x22)))
    return packets


def write_pcap(path, packets, ports=(2368,)):
    """Write each of the (seconds, data) `packets` as a UDP datagram to each of `ports`."""
    module = dpkt.pcapng if path.suffix == ".pcapng" else dpkt.pcap
    with path.open("wb") as file:
        writer = module.Writer(file, snaplen=65_535)
        for time, data in packets:
            for port in ports:
                datagram = dpkt.udp.UDP(dport=port, ulen=8 + len(data), sum=1, data=data)
                packet = dpkt.ip.IP(src=bytes([192, 0, 2, 1]), p=17, sum=1, data=datagram)
                writer.writepkt(bytes(dpkt.ethernet.Ethernet(data=packet)), START_TIME + time)
    return path
