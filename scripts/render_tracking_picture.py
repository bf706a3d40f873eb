"""Render the tracking picture: a scanned crowd's unlabelled sweeps, through `predict --detect`.

Usage: python scripts/render_tracking_picture.py [OUTPUT.png]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import lidarsynth
from lidarsynth.report.colours import get_instance_colours
from lidarsynth.report.overlays import Wireframes, build_overlays
from lidarsynth.report.perspective import BACKGROUND, Camera, PerspectiveView
from lidarsynth.shards.records import NO_INSTANCE, Sequence
from lidarsynth.shards.semantic import Semantic

DEFAULT_PATH = Path(__file__).parents[1] / "docs/tracking.png"
SIZE_PX = (1600, 640)
SUPERSAMPLING = 2
SEED = 2
HALF_WIDTH = 7.5
"""Metres from the image's centre to its side, at the camera's target."""
GROUND_COLOUR = (84, 96, 122)
SCENERY_COLOUR = (104, 114, 138)
SKELETON_COLOUR = (255, 255, 255)


def track_crowd(seed: int) -> Sequence:
    """Scan a crowd on a square, and return the prediction for its points."""
    with tempfile.TemporaryDirectory() as directory:
        scanned = lidarsynth.scan_motions(
            Path(directory) / "crowd",
            people=(24, 24),
            environment="square",
            sensor="os1-128",
            distance=(4, 11),
            mount={"height": 1.8},
            frames=28,
            clip_frames=28,
            seed=seed,
        )
        (scene,) = lidarsynth.predict(scanned.path, Path(directory) / "out", detect=True).sequences
        return scene


def create_camera(boxes: np.ndarray) -> Camera:
    """Look from above the sensor towards the direction that has the most people."""
    yaws = np.radians(np.arange(0, 360, 5))
    azimuths = np.arctan2(boxes[:, 1], boxes[:, 0])
    yaw = yaws[(np.cos(azimuths - yaws[:, None]) - np.cos(np.radians(55))).clip(0).sum(1).argmax()]
    target = np.array([6 * np.cos(yaw), 6 * np.sin(yaw), np.median(boxes[:, 2]) + 0.1])
    return Camera(target, distance=13, yaw_deg=np.degrees(yaw), pitch_deg=20)


def draw_paths(view: PerspectiveView, scene: Sequence, ids: np.ndarray) -> None:
    """Draw each person's earlier box centres, on the ground."""
    for person_id, rgb in zip(ids, get_instance_colours(ids), strict=True):
        boxes = scene.instances.box[scene.instances.id == person_id]
        xyz = boxes[:, :3] - boxes[:, 5:6] * (0, 0, 0.5)
        diameters = np.linspace(1.5, 4.5, len(scene))[-len(xyz) :]
        view.draw_points(xyz, np.tile(rgb, (len(xyz), 1)), diameters)


def render_scene(scene: Sequence) -> Image.Image:
    """Render the people in front of the sensor in the last sweep, with their paths."""
    sweep = scene.slice_frames(len(scene) - 1, None)
    size = np.array(SIZE_PX)
    figure = Figure(figsize=size / 100, dpi=100 * SUPERSAMPLING, facecolor=BACKGROUND)
    camera = create_camera(sweep.instances.box)
    half_size = HALF_WIDTH * size / size[0]
    view = PerspectiveView(figure.add_axes((0, 0, 1, 1)), camera, np.array([-half_size, half_size]))
    forward = np.r_[camera.target[:2], 0] / np.linalg.norm(camera.target[:2])
    people = sweep.instances[sweep.instances.box[:, :3] @ forward > 2]
    sweep = replace(sweep, instances=people, instance_offset=np.array([0, len(people)]))

    points = sweep.points
    scenery = points[(points.instance == NO_INSTANCE) & (points.xyz @ forward > 0)]
    rgb = np.where(scenery.semantic[:, None] == Semantic.GROUND, GROUND_COLOUR, SCENERY_COLOUR)
    view.draw_points(scenery.xyz, rgb, (0.2 * np.linalg.norm(scenery.xyz, axis=1)).clip(1.1, 3.2))
    draw_paths(view, scene, people.id)
    bodies = points[np.isin(points.instance, people.id)]
    view.draw_points(bodies.xyz, get_instance_colours(bodies.instance), 2.0)
    overlays = build_overlays(sweep, np.zeros(3), np.eye(3))
    view.draw_wireframes(overlays.boxes, width=0.7, alpha=0.6)
    skeletons = overlays.skeletons
    rgb = np.full(skeletons.vertices.shape, SKELETON_COLOUR, np.uint8)
    view.draw_wireframes(Wireframes(skeletons.vertices, rgb, skeletons.edges), width=1.4)
    view.draw_labels(replace(overlays.labels, texts=list(map(str, people.id))), font_size=13)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").reduce(SUPERSAMPLING)


if __name__ == "__main__":
    output_path = Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_PATH
    image = render_scene(track_crowd(SEED))
    image.quantize(256, Image.Quantize.FASTOCTREE).save(output_path, optimize=True)
    print(f"Wrote {output_path} ({output_path.stat().st_size / 1000:.0f} kB)")
