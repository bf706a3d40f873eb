"""`view --truth`, and predicted scenes."""

import base64
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.image import imread
from support.scenes import create_scene_sequence
from support.viewing import add_joints, make_walking_sequence, read_page_clips

from lidarsynth.body.parts import PART_NAMES
from lidarsynth.errors import LidarsynthError
from lidarsynth.report.colourings import PART_ERROR_COLOURS
from lidarsynth.report.contact_sheet import plot_contact_sheet
from lidarsynth.report.overlays import TRUTH_COLOUR
from lidarsynth.report.playback import prepare_playback
from lidarsynth.report.text import format_report
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.records import Frames, Info, Instances, Points
from lidarsynth.shards.writer import write_shard
from lidarsynth.workflows.inspect import inspect
from lidarsynth.workflows.view import view

PERSON_FIELDS = ("points/part", "points/flow", "frames/joints")
SCENE_FIELDS = ("points/part", "points/flow", "instances/box", "instances/joints")
EXPECTED_SCORES = "part accuracy 66.7%, flow error 2.0 cm, joint error 30 mm"


def write_dataset(path, sequences, predicted=(), *, part_names=PART_NAMES, is_relative=False):
    marks = {field: {"predicted_by": "model"} for field in predicted}
    if is_relative:
        marks.setdefault("frames/joints", {})["root_relative"] = True
    path.mkdir()
    write_shard(path / "shard-00000.h5", sequences, part_names, {}, marks)
    return path


def replace_points(sequence, **columns):
    return replace(sequence, points=replace(sequence.points, **columns))


def create_truth(index=0, **options):
    """Return a sequence whose points differ for each `index`, but whose counts do not."""
    sequence = add_joints(make_walking_sequence(f"walk-{index}", **options))
    return replace_points(sequence, xyz=sequence.points.xyz + 0.01 * index)


def create_prediction(truth):
    """Mislabel the head, lengthen the flow from 10 to 12 cm, and move the joints by 30 mm."""
    part = np.where(truth.points.part == 0, 3, truth.points.part)
    predicted = replace_points(truth, part=part, flow=1.2 * truth.points.flow)
    joints = truth.frames.joints + np.array([0.03, 0, 0])
    return replace(predicted, frames=replace(truth.frames, joints=joints))


def decode_array(text, dtype="u1"):
    return np.frombuffer(base64.b64decode(text), dtype)


@pytest.fixture
def predicted(tmp_path):
    return write_dataset(tmp_path / "predicted", [create_prediction(create_truth())], PERSON_FIELDS)


def compare_datasets(predicted, truth, **options):
    page = predicted.parent / "page.html"
    return read_page_clips(view(predicted, truth=truth, html=page, **options))


def test_errors_and_scores_have_the_constructed_values(predicted, tmp_path):
    truth = create_truth()
    (clip,) = compare_datasets(predicted, write_dataset(tmp_path / "truth", [truth]))
    assert clip["scores"][4:6] == [EXPECTED_SCORES, "joint error 30 mm"]
    colourings = clip["colourings"]
    assert next(iter(colourings)) == "part-error"
    is_wrong = decode_array(colourings["part-error"]["values"])
    np.testing.assert_array_equal(is_wrong, truth.points.part == 0)
    np.testing.assert_allclose(decode_array(colourings["flow-error"]["values"]), 0.4 * 252, atol=1)
    assert colourings["flow"]["legend"] == colourings["true-flow"]["legend"]
    assert "<span>10</span>" in colourings["flow"]["legend"]


def test_subsampling_in_chunks_keeps_each_point_with_its_truth(tmp_path, monkeypatch):
    monkeypatch.setattr("lidarsynth.report.reading.MAX_CHUNK_POINTS", 7000)
    truth = create_truth(frames=5, size=3000)
    predicted = write_dataset(tmp_path / "predicted", [create_prediction(truth)], PERSON_FIELDS)
    (clip,) = compare_datasets(
        predicted, write_dataset(tmp_path / "truth", [truth]), max_points=10_000
    )
    is_head = decode_array(clip["xyz"], "f4")[2::3] > 1.3
    assert len(is_head) == 10_000
    np.testing.assert_array_equal(decode_array(clip["colourings"]["part-error"]["values"]), is_head)
    assert clip["scores"] == [EXPECTED_SCORES] * 5
    assert clip["overlays"]["truth"]["offset"] == list(range(6))


def test_renamed_reordered_and_split_sequences_are_found_by_their_points(tmp_path, caplog):
    truths = [create_truth(index) for index in range(4)]
    truths[1] = replace_points(truths[1], part=np.ones_like(truths[1].points.part))
    pieces = [truths[2].slice_frames(5, 9), truths[3], truths[1].slice_frames(7, 8), truths[0]]
    pieces = [replace(create_prediction(piece), info=Info("walk-0")) for piece in pieces]
    predicted = write_dataset(tmp_path / "predicted", pieces, PERSON_FIELDS)
    truth = write_dataset(tmp_path / "truth", truths[:3])
    clips = compare_datasets(predicted, truth)
    assert [clip["title"][0] for clip in clips] == ["0", "2", "3"]
    accuracies = [clip["scores"][-1].split()[2] for clip in clips]
    assert accuracies == ["66.7%,", "100.0%,", "66.7%,"]
    assert "1 of 4 sequences are not shown" in caplog.text
    with pytest.raises(LidarsynthError, match="other points"):
        compare_datasets(predicted, truth, sequences="0-1")


def test_parts_are_compared_by_name(predicted, tmp_path):
    truth = create_truth()
    truth = replace_points(truth, part=len(PART_NAMES) - 1 - truth.points.part)
    path = write_dataset(tmp_path / "truth", [truth], part_names=PART_NAMES[::-1])
    assert compare_datasets(predicted, path)[0]["scores"][0] == EXPECTED_SCORES


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"part_names": ("body", *PART_NAMES[1:])}, "only the truth has 'body'"),
        ({"predicted": ["points/part"]}, "points/part is itself predicted by model"),
    ],
)
def test_a_field_without_usable_truth_is_skipped(predicted, tmp_path, caplog, options, reason):
    (clip,) = compare_datasets(
        predicted, write_dataset(tmp_path / "truth", [create_truth()], **options)
    )
    assert clip["scores"][0] == "flow error 2.0 cm, joint error 30 mm"
    assert reason in caplog.text


def test_fields_copied_from_the_truth_are_not_scored(tmp_path):
    truth = create_truth()
    predicted = write_dataset(tmp_path / "predicted", [create_prediction(truth)], ["points/part"])
    (clip,) = compare_datasets(predicted, write_dataset(tmp_path / "truth", [truth]))
    assert clip["scores"][0] == "part accuracy 66.7%"


def test_truth_with_only_some_keypoints_scores_those(predicted, tmp_path):
    truth = create_truth()
    truth.frames.joints[:, :16] = truth.frames.joints[1] = np.nan
    truth = replace(truth, points=Points(truth.points.xyz))
    (clip,) = compare_datasets(predicted, write_dataset(tmp_path / "truth", [truth]))
    assert clip["scores"][:2] == ["joint error 30 mm", ""]
    assert clip["overlays"]["truth"]["offset"][:4] == [0, 1, 1, 2]


def test_relative_true_joints_are_drawn_at_the_predicted_pelvis(predicted, tmp_path):
    truth = create_truth()
    truth.frames.joints[:] = truth.frames.joints - truth.frames.joints[:, :1]
    (clip,) = compare_datasets(
        predicted, write_dataset(tmp_path / "truth", [truth], is_relative=True)
    )
    assert clip["scores"][0].endswith("joint error 0 mm")
    joints, true_joints = (
        decode_array(overlays["skeletons"]["vertices"], "f4")
        for overlays in (clip["overlays"], clip["overlays"]["truth"])
    )
    np.testing.assert_allclose(true_joints, joints, atol=1e-5)


def create_truth_with_another_last_point():
    truth = create_truth()
    truth.points.xyz[-1] += 0.01
    return truth


def create_unlabelled_truth():
    truth = create_truth()
    return replace(truth, points=Points(truth.points.xyz), frames=Frames())


@pytest.mark.parametrize(
    ("create_sequence", "marks", "message"),
    [
        (lambda: create_truth(1), (), "no sequence with the name or points of 'walk-0'"),
        (lambda: create_truth(size=60), (), "other points"),
        (create_truth_with_another_last_point, (), "other points"),
        (create_unlabelled_truth, (), "the truth has no points/part"),
        (create_truth, PERSON_FIELDS, "itself predicted"),
        (lambda: create_prediction(create_truth()), PERSON_FIELDS, "the same data"),
        (create_scene_sequence, (), "holds scenes"),
    ],
)
def test_mismatched_truth_is_refused(predicted, tmp_path, create_sequence, marks, message):
    with pytest.raises(LidarsynthError, match=message) as error:
        compare_datasets(predicted, write_dataset(tmp_path / "truth", [create_sequence()], marks))
    assert "\n" not in str(error.value)
    assert not (tmp_path / "page.html").exists()


def test_a_keypoint_file_is_refused_as_truth(predicted, tmp_path):
    np.savez(tmp_path / "people.npz", keypoints=np.zeros((1, 24, 3)))
    with pytest.raises(LidarsynthError, match="is not a dataset"):
        compare_datasets(predicted, tmp_path / "people.npz")


def test_swapped_datasets_are_refused_with_the_corrected_command(predicted, tmp_path):
    truth = write_dataset(tmp_path / "truth", [create_truth()])
    with pytest.raises(LidarsynthError, match=r"swapped.*view \S+predicted --truth \S+truth`"):
        compare_datasets(truth, predicted)


def create_detections(truth):
    """Miss person 1, give the others new ids, and detect nobody in frame 0."""
    frame_indices = np.repeat(np.arange(len(truth)), np.diff(truth.instance_offset))
    keep_mask = (truth.instances.id != 1) & (frame_indices > 0)
    people = truth.instances[keep_mask]
    instances = Instances(
        id=people.id * 1000 + 7,
        box=people.box,
        joints=np.where(people.point_count[:, None, None] > 0, people.joints + 0.02, np.nan),
        joint_confidence=np.full((len(people), 24), 0.9),
        score=np.full(len(people), 0.75),
    )
    points = truth.points
    is_found = np.isin(points.instance, people.id) & (np.arange(len(points)) >= truth.offset[1])
    predicted = replace_points(
        truth,
        instance=np.where(is_found, points.instance * 1000 + 7, -1),
        part=np.where(is_found, points.part, PART_NAMES.index("noise")),
        part_confidence=np.where(is_found, 0.5, 1.0),
        flow_valid=is_found,
    )
    offset = np.r_[0, keep_mask.cumsum()][truth.instance_offset]
    predicted = replace(predicted, instances=instances, instance_offset=offset, info=Info("walk"))
    return predicted.recount_instance_points()


@pytest.fixture(scope="module")
def scene():
    return create_scene_sequence()


def test_a_missed_person_is_an_error_and_not_scenery(scene, tmp_path):
    predicted = write_dataset(tmp_path / "predicted", [create_detections(scene)], SCENE_FIELDS)
    truth = write_dataset(tmp_path / "truth", [scene])
    (clip,) = compare_datasets(predicted, truth, plot=tmp_path / "sheet.png")
    assert clip["scores"][0].endswith("recall 0%")
    assert clip["scores"][1].endswith("joint error 35 mm, recall 67%, precision 100%")
    assert clip["scores"][2].endswith("recall 50%, precision 100%")
    values = decode_array(clip["colourings"]["part-error"]["values"])
    points = scene[1].points
    expected_count = ((points.instance == 1) & (points.part != PART_NAMES.index("noise"))).sum()
    assert (values[slice(*clip["offset"][1:3])] == 1).sum() == expected_count
    assert clip["overlays"]["labels"]["texts"][:2] == ["7 (0.75)", "4007 (0.75)"]
    assert set(decode_array(clip["colourings"]["confidence"]["values"])) == {126, 254, 255}


def test_inspect_accepts_detections_without_text_or_visibility(scene, tmp_path):
    detections = create_detections(scene)
    path = write_dataset(tmp_path / "predicted", [detections], SCENE_FIELDS)
    write_shard(path / "shard-00001.h5", [detections.slice_frames(0, 1)], PART_NAMES, {})
    report = inspect(path)
    assert (report.scene.sweeps, report.scene.tracks, report.scene.boxes) == (6, 2, 8)
    assert "of which 1 have no point" in format_report(report)


def test_the_camera_stays_still_while_people_enter_and_leave(scene):
    playback = prepare_playback(create_detections(scene), PART_NAMES)
    assert not np.ptp(playback.track, axis=0).any()
    distances = np.linalg.norm(playback.overlays.labels.centres[:, :2], axis=1)
    assert distances.max() == pytest.approx(playback.crowd_radius)


def test_a_scene_without_detections_frames_its_points(scene, tmp_path):
    empty = create_detections(scene).slice_frames(0, 1)
    assert prepare_playback(empty, PART_NAMES).crowd_radius > 10
    path = write_dataset(tmp_path / "predicted", [empty], SCENE_FIELDS)
    (clip,) = compare_datasets(path, write_dataset(tmp_path / "truth", [scene]))
    assert clip["scores"][0].endswith("recall 0%")
    plot_contact_sheet(Dataset(path), tmp_path / "sheet.png")


def test_the_picture_shows_wrong_parts_and_the_true_skeleton(predicted, tmp_path):
    truth = write_dataset(tmp_path / "truth", [create_truth()])
    image = imread(view(predicted, truth=truth, plot=tmp_path / "sheet.png"))[:-60, :, :3] * 255
    for colour in (*PART_ERROR_COLOURS.values(), TRUTH_COLOUR):
        assert (np.abs(image - colour).max(axis=2) < 12).sum() > 20
