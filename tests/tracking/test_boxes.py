"""`--boxes`: CSV as people save it, KITTI labels, and the points in boxes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.tracking.boxes.reading import read_boxes
from lidarsynth.tracking.geometry import assign_points

RECORDING = Recording(
    source="walk",
    identity="",
    names=["000000", "000001", "000002"],
    times=np.array([0, 0.1, 0.2]),
    read_points=None,
    start_time=1_700_000_000.0,
)
BOXES = np.array([[5, 1, -1, 0.5, 0.6, 1.8, 0.5], [5.25, 1, -1, 0.5, 0.6, 1.8, -1]])
HEADER = "frame,x,y,z,length,width,height,yaw"
FIRST, SECOND = "5,1,-1,0.5,0.6,1.8,0.5", "5.25,1,-1,0.5,0.6,1.8,-1"
CLEAN = f"{HEADER}\n0,{FIRST}\n2,{SECOND}\n"
SAVED_FILES = {
    "clean": CLEAN.encode(),
    "Excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig") + b",,,,,,,\r\n",
    "German Excel": ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",")).encode(),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "aligned": CLEAN.replace(",", "   ").encode(),
    "spaces after commas": CLEAN.replace(",", ", ").upper().encode(),
    "pandas": f",{HEADER}\n0,0.0,{FIRST}\n1,2.0,{SECOND}\n".encode(),
    "NumPy": f"# {HEADER}\n0.000e+00,{FIRST}\n2.000e+00,{SECOND}\n".encode(),
    "unsorted and concatenated": f"{HEADER}\n2,{SECOND}\n\n{HEADER}\n0,{FIRST}".encode(),
    "empty sweep": f"{HEADER}\n0,{FIRST}\n1,,,,,,,\n2,{SECOND}\n".encode(),
    "file names": f'{HEADER}\n"C:\\a, b\\000000.pcd",{FIRST}\n000002.bin,{SECOND}\n'.encode(),
    "other classes": (
        f"{HEADER},label,note\n0,{FIRST},Pedestrian,é\n0,9,9,0,4.5,2,1.5,0,Car,\n2,{SECOND},person,"
    ).encode("cp1252"),
    "seconds": f"time,cx,cy,cz,dx,dy,dz,heading\n0.001,{FIRST}\n0.2,{SECOND}\n".encode(),
    "nanoseconds": (
        f"timestamp,x,y,z,l,w,h,yaw\n1700000000000000000,{FIRST}\n1700000000200000000,{SECOND}\n"
    ).encode(),
    "units": (
        "Frame,X [cm],Y (m),z_bottom,Length,Width,Height,Yaw [°]\n"
        "0,500,1,-1.9,0.5,0.6,1.8,28.6479\n2,525,1,-1.9,0.5,0.6,1.8,-57.2958\n"
    ).encode(),
    "quaternions": (
        b"frame,tx_m,ty_m,tz_m,length_m,width_m,height_m,qw,qx,qy,qz\n"
        b"0,5,1,-1,0.5,0.6,1.8,0.968912,0,0,0.247404\n"
        b"2,5.25,1,-1,0.5,0.6,1.8,0.877583,0,0,-0.479426\n"
    ),
}
# The LiDAR is 0.3 m behind the camera, and rectification turns the camera 90 degrees to its left.
CALIBRATION = (
    "P2: 1 0 0\nR0_rect: 0 0 1 0 1 0 -1 0 0\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.3\n"
)
KITTI_LABEL = "Pedestrian 0.00 0 -0.2 712.4 143.0 810.7 307.9 1.8 0.6 0.5 4.7 1.9 1.0 -0.5"
"""`BOXES[0]`: rectified x is the LiDAR's x - 0.3, y is -z at the box's bottom, and z is y."""
DONT_CARE = "DontCare -1 -1 -10 503.9 169.7 590.6 190.1 -1 -1 -1 -1000 -1000 -1000 -10"


def read_csv(tmp_path, content, recordings=(RECORDING,)):
    path = tmp_path / "boxes.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_boxes(path, list(recordings))


def write_files(directory, text_by_name):
    for name, text in text_by_name.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)


@pytest.mark.parametrize("name", SAVED_FILES)
def test_csv_as_people_save_it_gives_the_same_boxes(tmp_path, name):
    table = read_csv(tmp_path, SAVED_FILES[name])
    assert table.sweep_indices.tolist() == [0, 2]
    np.testing.assert_allclose(table.boxes, BOXES, atol=1e-5)
    assert table.scores.tolist() == [1, 1]
    assert table.ids is None


@pytest.mark.parametrize(
    ("names", "frames", "expected"),
    [
        (["scan_1", "scan_2", "scan_3"], (1, 3), [0, 2]),
        (["scan_1", "scan_2", "scan_3"], (0, 2), [0, 2]),
        (["000100", "000105", "000110"], (105, 110), [1, 2]),
        (["000100", "000105", "000110"], (1, 2), [1, 2]),
        (["17.000000", "17.100000", "17.200000"], (1, 2), [1, 2]),
        (RECORDING.names, (1, 7), [1]),
    ],
)
def test_frames_are_the_numbers_in_file_names_or_else_indices(tmp_path, names, frames, expected):
    text = f"{HEADER}\n{frames[0]},{FIRST}\n{frames[1]},{SECOND}\n"
    table = read_csv(tmp_path, text, [replace(RECORDING, names=names)])
    assert table.sweep_indices.tolist() == expected
    assert any("ignored 1 of 2" in note for note in table.notes) == (len(expected) == 1)


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        (("7", "7"), [7, 7]),
        (("7.0", "7.0"), [7, 7]),
        (("a3f-1", "a3f-1"), [0, 0]),
        (("-1", ""), None),
        (("1", "2"), None),
    ],
)
def test_track_ids_are_kept_if_they_link_boxes(tmp_path, tracks, expected):
    text = f"{HEADER},track_id\n0,{FIRST},{tracks[0]}\n2,{SECOND},{tracks[1]}\n"
    ids = read_csv(tmp_path, text).ids
    assert (ids if ids is None else ids.tolist()) == expected


def test_the_source_column_selects_a_recording(tmp_path):
    recordings = [RECORDING, replace(RECORDING, source="=run")]
    text = f"source,{HEADER}\n'=run,0,{FIRST}\nwalk,2,{SECOND}\n"
    assert read_csv(tmp_path, text, recordings).sweep_indices.tolist() == [2, 3]
    with pytest.raises(InvalidFileError, match="no column source"):
        read_csv(tmp_path, CLEAN, recordings)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no header"),
        (f"0,{FIRST}\n", "no header"),
        (b"PK\3\4\0\0", "is not text"),
        (CLEAN.replace("height", "size"), "no column height"),
        (CLEAN.replace("5.25", "five"), "line 3: x is 'five'"),
        (CLEAN.replace("5.25", "nan"), "line 3: x is 'nan'"),
        (CLEAN.replace("5.25", "5,25"), "line 3: has 9 fields"),
        (CLEAN[:-8], "line 3: has 6 fields"),
        (CLEAN.replace("1.8", "180"), "Give metres"),
        (CLEAN.replace(",-1\n", ",-57\n"), "yaw_deg"),
        (f"{HEADER},score\n0,{FIRST},87\n", "the score 87"),
        (f"{HEADER},class\n0,{FIRST},0\n2,{SECOND},1\n", "does not say which are people"),
        (f"{HEADER},class\n0,{FIRST},Fussgaenger\n", "no box of a person"),
        (f"{HEADER[6:]}\n{FIRST}\n", "no frame or time"),
        (f"{HEADER}\n1,{FIRST}\n3,{SECOND}\n", "Count frames from 0"),
        (f"{HEADER}\n50,{FIRST}\n", "no box in any sweep"),
        (f"{HEADER},id\n0,{FIRST},1\n0,{SECOND},1\n", "line 3: repeats a track id"),
        (f"{HEADER},id\n0,{FIRST},1\n1,2{SECOND},1\n", "not track ids"),
    ],
)
def test_a_bad_csv_is_refused_with_its_cause(tmp_path, text, expected_message):
    with pytest.raises(InvalidFileError, match=expected_message) as raised:
        read_csv(tmp_path, text)
    assert "boxes.csv" in str(raised.value)


@given(st.sampled_from(list(SAVED_FILES.values())), st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_csv_is_read_or_refused(tmp_path_factory, content, position, damage):
    damaged = content[:position] + damage + content[position + 2 :]
    try:
        table = read_csv(tmp_path_factory.getbasetemp(), damaged)
    except InvalidFileError as error:
        assert "boxes.csv" in str(error)
    else:
        assert np.isfinite(table.boxes).all()


@pytest.mark.parametrize("name", ["label_2", "."])
def test_kitti_object_labels_are_moved_to_the_lidars_frame(tmp_path, name):
    files = {"label_2/000001.txt": f"{DONT_CARE}\n{KITTI_LABEL} 0.75\n", "label_2/000002.txt": ""}
    write_files(tmp_path, files | {"calib/000001.txt": CALIBRATION})
    table = read_boxes(tmp_path / name, [RECORDING])
    assert table.sweep_indices.tolist() == [1]
    np.testing.assert_allclose(table.boxes, BOXES[:1], atol=1e-9)
    assert table.scores.tolist() == [0.75]


def test_kitti_tracking_labels_keep_their_ids(tmp_path):
    labels = f"0 -1 {DONT_CARE}\n0 4 {KITTI_LABEL}\n2 4 {KITTI_LABEL}\n"
    calibration = CALIBRATION.replace("R0_rect:", "R_rect").replace("_to_cam:", "_cam")
    write_files(tmp_path, {"label_02/0013.txt": labels, "elsewhere.txt": calibration})
    path = tmp_path / "label_02/0013.txt"
    with pytest.raises(InvalidFileError, match="Give --calibration"):
        read_boxes(path, [RECORDING])
    table = read_boxes(path, [RECORDING], tmp_path / "elsewhere.txt")
    assert table.sweep_indices.tolist() == [0, 2]
    assert table.ids.tolist() == [4, 4]
    np.testing.assert_allclose(table.boxes, BOXES[[0, 0]], atol=1e-9)


def test_openpcdet_labels_need_no_calibration(tmp_path):
    write_files(tmp_path, {"labels/000002.txt": FIRST.replace(",", " ") + " Pedestrian\n"})
    np.testing.assert_allclose(read_boxes(tmp_path / "labels", [RECORDING]).boxes, BOXES[:1])


def test_a_point_in_two_boxes_goes_to_the_nearer_centre():
    boxes = np.array(
        [[0, 0, 0, 1, 1, 2, 0], [0.6, 0, 0, 1, 1, 2, np.pi / 2], [9, 9, 0, 1, 1, 2, 0]]
    )
    xyz = np.zeros((6, 3), np.float32)
    xyz[:, 0] = [0.35, 0.25, -0.55, -0.65, 1.15, 0]
    point_indices = assign_points(xyz, boxes, margin=0.1)
    assert [indices.tolist() for indices in point_indices] == [[1, 2, 5], [0, 4], []]


def test_boxes_follow_the_axes_of_an_inverted_sensor(tmp_path):
    recording = replace(RECORDING, sensor_from_file=np.diag([1, -1, -1]).astype(np.float32))
    expected = BOXES * (1, -1, -1, 1, 1, 1, -1)
    np.testing.assert_allclose(read_csv(tmp_path, CLEAN, [recording]).boxes, expected)


def test_boxes_in_the_world_frame_lose_the_recordings_origin(tmp_path):
    text = f"{HEADER},coordinates\n0,{FIRST},world\n"
    table = read_csv(tmp_path, text, [replace(RECORDING, origin=(4.0, 1.0, 0.0))])
    assert table.boxes[0, :3].tolist() == [1, 0, -1]
    assert table.coordinates == "world"
