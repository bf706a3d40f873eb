"""The live viewer and the standalone page."""

import base64
import io
import re
import shutil
import socket
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread
from scipy.spatial import Delaunay
from support.scenes import HIDDEN_FRAME, create_scene_sequence, write_scene_dataset
from support.viewing import (
    MAGENTA,
    MARKUP,
    MARKUP_PART_NAMES,
    add_joints,
    make_walking_sequence,
    read_page_clips,
    write_test_shard,
)

from lidarsynth.body.parts import PART_NAMES
from lidarsynth.cli.view import view as view_command
from lidarsynth.errors import LidarsynthError
from lidarsynth.report.colourings import PART_ERROR_COLOURS
from lidarsynth.report.colours import get_instance_colours, get_part_colours, get_semantic_colours
from lidarsynth.report.contact_sheet import plot_contact_sheet
from lidarsynth.report.overlays import TRUTH_COLOUR, build_arrows
from lidarsynth.report.playback import prepare_playback
from lidarsynth.report.reading import list_sequence_readers
from lidarsynth.report.viewer_menu import SequenceMenu
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.records import Frames, Info, Points, Sequence
from lidarsynth.shards.writer import write_shard
from lidarsynth.workflows.view import view

HEAD, LEFT, RIGHT, CHEST = get_part_colours(MARKUP_PART_NAMES)[:4]
WHITE = (255, 255, 255)
TIMEOUT_SECONDS = 60
"""Software rendering is slow on a busy machine."""


@pytest.fixture
def dataset(tmp_path):
    return write_test_shard(
        tmp_path, make_walking_sequence(), make_walking_sequence(MARKUP, top_part=3)
    )


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


class BrowserTab:
    """A browser page, with queries on the pixels to the left of its panel."""

    def __init__(self, page):
        self.page = page
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        self.errors = []
        self.requests = []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("request", lambda request: self.requests.append(request.url))

    def locate_colours(self, *colours):
        """Return the mean (x, y) of each colour's pixels, or None unless all are drawn."""
        png = self.page.screenshot(clip={"x": 0, "y": 0, "width": 540, "height": 540})
        image = imread(io.BytesIO(png))[..., :3] * 255
        positions = [np.argwhere(np.abs(image - colour).max(axis=2) < 12) for colour in colours]
        if min(map(len, positions)) >= 20:
            return [pixels.mean(axis=0)[::-1] for pixels in positions]
        return None

    def wait_for_colours(self, *colours, predicate=lambda *_: True):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            positions = self.locate_colours(*colours)
            if positions and predicate(*positions):
                return positions
            assert time.monotonic() < deadline, f"not drawn: {colours}, {positions}, {self.errors}"

    def wait_for_upright_person(self):
        """Wait until the head is on top, and the person's left is on the image's right."""
        return self.wait_for_colours(
            HEAD, LEFT, RIGHT, predicate=lambda h, a, b: b[0] < h[0] < a[0] and h[1] < a[1] - 50
        )


@pytest.fixture
def tab(browser):
    tab = BrowserTab(browser.new_page(viewport={"width": 900, "height": 600}))
    yield tab
    tab.page.close()
    assert not tab.errors


def test_the_page_plays_from_a_file_with_no_request(tab, dataset):
    url = view(dataset, html=dataset / "new/page.html").as_uri()
    page = tab.page
    page.goto(url)
    tab.wait_for_upright_person()
    page.uncheck("#follow")
    tab.wait_for_colours(HEAD, predicate=lambda head: head[0] > 330)
    tab.wait_for_colours(HEAD, predicate=lambda head: head[0] < 260)

    page.fill("#frame", "5")
    page.get_by_text("frame 5, 0.50 s, 0 points").wait_for()
    assert tab.locate_colours(HEAD) is None
    page.keyboard.press("ArrowRight")
    page.get_by_text("frame 6, 0.60 s, 90 points").wait_for()
    page.check("#follow")
    for frame in ("0", "19"):
        page.fill("#frame", frame)
        page.get_by_text(f"frame {frame},").wait_for()
        assert tab.wait_for_colours(HEAD)[0][0] == pytest.approx(295, abs=15)

    page.click("#next")
    tab.wait_for_colours(CHEST)
    assert MARKUP in page.inner_text("#facts")
    assert MARKUP in page.inner_text("#legend")
    assert page.locator("#markup").count() == 0
    page.select_option("#colour", "rgb")
    tab.wait_for_colours(MAGENTA)
    page.select_option("#colour", "flow")
    assert page.inner_text("#legend").split() == ["0", "cm", "a", "frame", "10"]
    tab.wait_for_colours(
        prepare_playback(make_walking_sequence(), MARKUP_PART_NAMES).colourings["flow"].get_rgb()[0]
    )
    assert tab.requests == [url]


def test_the_page_plays_unlabelled_and_empty_sequences(tab, tmp_path):
    xyz_sequences = [
        Sequence(Points(sequence.points.xyz), sequence.offset, Frames(), Info("bare"))
        for sequence in (
            make_walking_sequence(frames=0),
            make_walking_sequence(size=0),
            make_walking_sequence(),
        )
    ]
    xyz_sequences[2].points.xyz[0] = np.nan
    tab.page.goto(
        view(write_test_shard(tmp_path, *xyz_sequences), html=tmp_path / "page.html").as_uri()
    )
    assert tab.page.inner_text("#colour") == "height"
    for points in (0, 0, 90):
        tab.page.get_by_text(f" {points} points").wait_for()
        tab.page.click("#next")


def test_page_keys_control_the_player_after_a_menu_or_button_is_used(tab, dataset):
    page = tab.page
    page.goto(view(dataset, html=dataset / "page.html").as_uri())
    page.fill("#frame", "2")
    for frame_index, selector in enumerate(("#colour", "#speed", "#sequence"), 3):
        page.focus(selector)
        page.keyboard.press("ArrowRight")
        page.get_by_text(f"frame {frame_index},").wait_for()
    assert page.input_value("#colour") == "part"
    assert page.input_value("#speed") == "1"
    page.click("#next-frame")
    page.get_by_text("frame 6,").wait_for()
    page.click("#follow")
    page.keyboard.press("Space")
    assert page.inner_text("#play") == "Pause"
    assert not page.is_checked("#follow")

    page.focus("#next")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert page.input_value("#colour") == "rgb"

    page.set_viewport_size({"width": 320, "height": 600})
    assert page.locator("#frame").bounding_box()["width"] > 250
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_page_draws_errors_and_the_true_skeleton(tab, tmp_path):
    truth = add_joints(make_walking_sequence())
    predicted = add_joints(make_walking_sequence(top_part=3), shift=0.2)
    truth.frames.joints[:, [0, 3, 6, 9]] = np.nan
    marks = {name: {"predicted_by": MARKUP} for name in ("points/part", "frames/joints")}
    write_shard(tmp_path / "predicted.h5", [predicted], PART_NAMES, {}, marks)
    write_shard(tmp_path / "truth.h5", [truth], PART_NAMES, {})
    page = tab.page
    path = view(tmp_path / "predicted.h5", truth=tmp_path / "truth.h5", html=tmp_path / "page.html")
    page.goto(path.as_uri())
    page.fill("#frame", "0")
    correct, wrong, true_joints, joints = tab.wait_for_colours(
        *PART_ERROR_COLOURS.values(), TRUTH_COLOUR, WHITE
    )
    assert wrong[1] < correct[1] - 50
    assert joints[0] > true_joints[0] + 20
    assert page.inner_text("#scores") == "part accuracy 66.7%, joint error 200 mm"
    assert f"part, joints by {MARKUP}" in page.inner_text("#description")
    assert page.locator("#markup").count() == 0
    page.uncheck("#show-truth")
    page.click("#next-frame")
    page.get_by_text("frame 1,").wait_for()
    assert tab.locate_colours(TRUTH_COLOUR) is None


def test_menu_opens_a_typed_number_and_searches_beyond_its_entries(tmp_path, monkeypatch):
    viser = pytest.importorskip("viser")
    monkeypatch.setattr("lidarsynth.report.viewer_menu._MENU_LENGTH", 2)
    names = {3: "walk", 13: "walk", 23: "kick", 33: "kick"}
    write_test_shard(tmp_path, *map(make_walking_sequence, names.values()))
    readers = dict(zip(names, list_sequence_readers(Dataset(tmp_path)), strict=True))
    controls, opened_indices = [], []
    server = viser.ViserServer(host="127.0.0.1", port=0, verbose=False)
    try:
        menu = SequenceMenu(
            server.gui,
            readers,
            register_handler=lambda register, handler: controls.append((register, handler)),
            open_sequence=opened_indices.append,
        )
        (_, search), _, (register_number, type_number), (_, click_button) = controls
        assert "4 sequences. The menu lists only 2" in menu._note.content
        number_input = register_number.__self__
        for typed_value in (1, 13):
            number_input.value = typed_value
            type_number(typed_value)
            assert number_input.value == typed_value
        assert opened_indices == [13]
        search("KICK")
        assert "2 of 4 sequences match" in menu._note.content
        click_button("Next")
        click_button("Next")
        assert opened_indices == [13, 23, 33, 23]
    finally:
        server.stop()


def test_the_server_plays_on_loopback(tab, dataset, capsys):
    pytest.importorskip("viser")
    page = tab.page
    with view(dataset, port=0) as viewer:
        assert viewer.url.startswith("http://127.0.0.1:")
        page.goto(viewer.url)
        tab.wait_for_upright_person()
        page.get_by_label("Follow").dispatch_event("click")
        tab.wait_for_colours(HEAD, predicate=lambda head: head[0] > 290)
        tab.wait_for_colours(HEAD, predicate=lambda head: head[0] < 235)

        page.get_by_role("button", name="Next").dispatch_event("click")
        tab.wait_for_colours(CHEST)
        assert page.get_by_role("cell", name=MARKUP).count() == 1
        assert page.locator("#markup").count() == 0
        page.get_by_role("slider").first.press("Home")
        page.get_by_role("slider").first.press("End")
        page.get_by_text("1.90 s, 90 points").wait_for()
        assert not page.get_by_label("Play").is_checked()
        page.get_by_role("button", name="-1 frame").dispatch_event("click")
        page.get_by_text("1.80 s, 90 points").wait_for()
        page.locator(".mantine-TextInput-input").last.fill("markup")
        page.get_by_text("1 of 2 sequences match").wait_for()
        page.get_by_label("Colour").first.dispatch_event("click")
        page.get_by_role("option", name="rgb").dispatch_event("click")
        tab.wait_for_colours(MAGENTA)
    assert all(url.startswith((viewer.url, "blob:", "data:")) for url in tab.requests)
    assert capsys.readouterr() == ("", "")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scene_dataset(tmp_path_factory.mktemp("scenes"), [create_scene_sequence()])


def test_the_page_toggles_the_overlays_of_a_scene(tab, scenes, tmp_path):
    page = tab.page
    page.goto(view(scenes.path, html=tmp_path / "page.html").as_uri())
    page.fill("#frame", "0")
    page.select_option("#focus", "4")
    assert tab.wait_for_colours(HEAD)[0][0] == pytest.approx(295, abs=15)
    (id_colour,) = get_instance_colours([4])
    page.uncheck("#show-labels")
    tab.wait_for_colours(WHITE, id_colour)
    page.uncheck("#show-boxes")
    page.uncheck("#show-skeletons")
    page.select_option("#colour", "semantic")
    tab.wait_for_colours(*get_semantic_colours(["person"]))
    assert tab.locate_colours(WHITE) is None
    assert tab.locate_colours(id_colour) is None
    page.select_option("#colour", "instance")
    tab.wait_for_colours(id_colour)

    point_count = len(scenes.frames[0].points)
    assert f"{point_count:,} points" not in page.inner_text("#status")
    page.uncheck("#cutaway")
    page.get_by_text(f"0.00 s, {point_count:,} points").wait_for()


def test_the_server_focuses_on_a_person_of_a_scene(tab, scenes):
    pytest.importorskip("viser")
    page = tab.page
    with view(scenes.path, port=0) as viewer:
        page.goto(viewer.url)
        page.get_by_label("Play").dispatch_event("click")
        page.get_by_label("Focus").first.dispatch_event("click")
        page.get_by_role("option", name="person 0").dispatch_event("click")
        page.get_by_label("Skeletons").dispatch_event("click")
        tab.wait_for_colours(HEAD, predicate=lambda head: 200 < head[0] < 300)


def test_a_page_keeps_every_point_of_people_before_the_scenery(scenes, tmp_path):
    frame = scenes.frames[0]
    people_count = int((frame.points.instance >= 0).sum())
    max_points = len(frame.points) - 30
    (clip,) = read_page_clips(view(scenes.path, html=tmp_path / "page.html", max_points=max_points))
    palette_indices = np.frombuffer(
        base64.b64decode(clip["colourings"]["instance"]["values"]), "u1"
    )
    assert len(palette_indices) == max_points
    assert np.isin(palette_indices, frame.instances.id).sum() == people_count
    assert clip["overlays"]["labels"]["ids"] == [0, 1, 4]


def test_overlays_coincide_with_the_points_in_the_view_frame(scenes):
    sequence = scenes.sequences[0]
    playback = prepare_playback(sequence, PART_NAMES)
    overlays = playback.overlays
    rows = playback.get_rows(3, cutaway=False)
    xyz = playback.xyz[rows][playback.colourings["instance"].values[rows] == 4]
    vertices = overlays.boxes.vertices[overlays.get_rows(3)][2]
    assert (Delaunay(vertices[:8]).find_simplex(xyz, tol=1e-3) >= 0).all()
    joints = overlays.skeletons.vertices[overlays.get_rows(3)][2]
    assert (Delaunay(vertices[:8]).find_simplex(joints) >= 0).all()
    arrow = vertices[8] - vertices[:4].mean(axis=0)
    forward = np.cross(joints[1] - joints[2], [0, 0, 1])
    assert arrow @ forward > 0.99 * np.linalg.norm(arrow) * np.linalg.norm(forward)
    is_white = (overlays.skeletons.rgb == WHITE).all(axis=2)
    np.testing.assert_array_equal(is_white, sequence.instances.joint_visible)
    assert not is_white[overlays.get_rows(HIDDEN_FRAME)][2].any()


@pytest.mark.parametrize("is_root_relative", [False, True])
def test_a_single_person_has_a_skeleton_unless_joints_are_relative(tmp_path, is_root_relative):
    sequence = make_walking_sequence()
    joints = np.zeros((20, 24, 3), "f4")
    joints[1] = np.nan
    sequence = replace(sequence, frames=replace(sequence.frames, joints=joints))
    marks = {"frames/joints": {"root_relative": is_root_relative}}
    write_shard(tmp_path / "shard-00000.h5", [sequence], PART_NAMES, {}, marks)
    (clip,) = read_page_clips(view(tmp_path, html=tmp_path / "page.html"))
    assert clip["overlays"]["offset"][:4] == ([0, 0, 0, 0] if is_root_relative else [0, 1, 1, 2])


def test_the_plot_of_a_scene_shows_classes_instances_and_parts(scenes, tmp_path):
    plot_contact_sheet(scenes, tmp_path / "sheet.png")
    image = imread(tmp_path / "sheet.png")[:-80, :, :3] * 255
    top_view, crowd_view, close_up = np.split(image, [440, 1180], axis=1)
    for panel, colour, tolerance in (
        (top_view, get_semantic_colours(["pole"])[0], 40),
        (crowd_view, get_instance_colours([0])[0], 40),
        (close_up, HEAD, 12),
    ):
        assert (np.abs(panel - colour).max(axis=2) < tolerance).any()


def test_server_selects_another_port_if_the_port_is_busy(dataset):
    pytest.importorskip("viser")
    with socket.create_server(("127.0.0.1", 0)) as busy_socket:
        port = busy_socket.getsockname()[1]
        with view(dataset, port=port) as viewer:
            assert not viewer.url.endswith(f":{port}")


def test_only_the_server_needs_viser(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "viser", None)
    with pytest.raises(LidarsynthError, match=re.escape('pip install ".[view]"')):
        view(dataset)
    page = dataset / "page.html"
    result = CliRunner().invoke(
        view_command, [str(dataset), "--html", str(page), "--split", "test"]
    )
    assert result.stdout.startswith(f"Wrote {page}")
    assert [clip["title"] for clip in read_page_clips(page)] == [f"1: {MARKUP}"]


def test_a_page_samples_a_large_dataset_evenly(tmp_path):
    page = view(
        write_test_shard(tmp_path, *[make_walking_sequence(size=3)] * 120),
        html=tmp_path / "page.html",
    )
    assert [clip["title"] for clip in read_page_clips(page)] == [
        f"{i}: walk" for i in range(0, 120, 10)
    ]


def test_page_reports_subsampling_and_truncation_of_a_dense_sequence(tmp_path):
    write_test_shard(tmp_path, make_walking_sequence(size=9000))
    (clip,) = read_page_clips(view(tmp_path, html=tmp_path / "page.html", max_points=20_000))
    assert clip["offset"][-1] == 20_000
    assert "the first 11 frames, at most 2,000 points a frame" in clip["facts"]


@pytest.mark.parametrize("sequences", [None, "0-2"])
def test_a_page_keeps_sequences_whole_if_their_total_fits(tmp_path, sequences):
    shapes = [(20, 900), (2500, 12), (20, 30)]
    stored = [make_walking_sequence(frames=frames, size=size) for frames, size in shapes]
    expected = [len(sequence.points) for sequence in stored]
    write_test_shard(tmp_path, *stored)
    page = view(tmp_path, html=tmp_path / "p.html", sequences=sequences, max_points=sum(expected))
    assert [clip["offset"][-1] for clip in read_page_clips(page)] == expected


def test_where_and_start_frame_select_sequences_and_frames(dataset):
    page = dataset / "page.html"
    options = ["--where", "source=w*", "--start-frame", "15", "--max-flow-cm", "25"]
    result = CliRunner().invoke(view_command, [str(dataset), "--html", str(page), *options])
    assert result.exit_code == 0, result.output
    (clip,) = read_page_clips(page)
    assert clip["title"] == "0: walk"
    assert clip["times"] == [1.5, 1.6, 1.7, 1.8, 1.9]
    assert "<span>25</span>" in clip["colourings"]["flow"]["legend"]


def test_arrowheads_lie_behind_the_tip_and_face_the_camera():
    flow = np.float32([[0, 0, 0], [0, 0.05, 0]])
    arrows = build_arrows(np.ones((2, 3)), flow, np.zeros((2, 3), "u1"), forward=np.eye(3)[0])
    expected = [[0, 0, 0], [0, 0.05, 0], [0, 0.035, -0.0075], [0, 0.035, 0.0075]]
    np.testing.assert_allclose(arrows.vertices - 1, [expected], atol=1e-6)


def test_flow_maps_points_to_the_next_frame_in_the_view_frame():
    sequence = make_walking_sequence()
    sequence.points.xyz[90:180] = sequence.points.xyz[:90] + sequence.points.flow[:90]
    valid = np.arange(len(sequence.points)) < 90
    playback = prepare_playback(
        replace(sequence, points=replace(sequence.points, flow_valid=valid)), MARKUP_PART_NAMES
    )
    np.testing.assert_allclose(
        (playback.xyz + playback.flows["flow"])[:90], playback.xyz[90:180], atol=1e-6
    )
    assert not playback.flows["flow"][90:].any()
    assert "no flow" in playback.colourings["flow"].legend.swatches


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("page.html", {"colour": "intensity"}, "Choose from part, rgb, flow, height"),
        ("page.html", {"sequences": "2"}, "no sequence 2"),
        ("page.html", {"colour": "part-error"}, "without --truth"),
        ("page.html", {"where": {"source": "run"}}, "no chosen sequence has source=run"),
        ("page.html", {"start_frame": 20}, "from 0 to 19"),
        ("page.html", {"max_flow_cm": float("nan")}, "above 0"),
        ("page.html", {"max_points": 0}, "too few"),
        ("shard-00000.h5", {}, "Use the suffix .html"),
        ("shard-00000.h5/page.html", {}, "cannot be written"),
    ],
)
def test_invalid_page_options_are_rejected(dataset, name, options, message):
    with pytest.raises(LidarsynthError, match=message):
        view(dataset, html=dataset / name, **options)
