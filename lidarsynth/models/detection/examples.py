"""Training examples: a sample of a labelled sweep's proposals, with their crops and targets."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, I32, I64, Bool
from lidarsynth.models.data.sampling import SampledFrames
from lidarsynth.models.detection.crops import ViewFrames, sample_crops
from lidarsynth.models.detection.proposals import (
    BAND_COUNT,
    CENTRAL_REGION_COUNT,
    DESCRIPTOR_WIDTH,
    REGION_COUNT,
    find_proposals,
)
from lidarsynth.models.detection.voxels import build_voxel_grid
from lidarsynth.randomness import create_rng
from lidarsynth.shards.records import NO_INSTANCE, Frame

EXAMPLES_PER_SWEEP = 192
COORDINATE_STEP = 0.0125
COORDINATE_ORIGIN = (0.0, 0.0, 1.25)
"""Crops are stored as int8, in steps of `COORDINATE_STEP` metres from this point."""
SCENERY, TARGET, BYSTANDER = range(3)
"""The owner of a point: nobody, the person nearest to the crop's centre, or another person."""
MIN_PERSON_POINTS = 5
_MAX_POSITIVES_PER_SWEEP = 64
_POSITIVE_DISTANCES = (0.4, 0.6)
"""Metres from a person's centre, between which a proposal's target falls from 1 to 0."""


@dataclass(frozen=True, eq=False)
class LabelledSweep:
    """A sweep of P points with M people, in the sensor's frame, as a driver would report it."""

    xyz: F32
    """(P, 3)."""
    instance: I32
    """(P,) an index into `boxes`, or -1."""
    boxes: F32
    """(M, 7)."""

    @classmethod
    def from_frame(cls, frame: Frame) -> LabelledSweep:
        """Convert a frame of a scene dataset that has `points/instance` and `instances/box`."""
        xyz = np.ascontiguousarray(frame.points.xyz, np.float32)
        instance = np.full(len(xyz), NO_INSTANCE, np.int32)
        if frame.instances is None or not len(frame.instances):
            ids, boxes = np.empty(0, np.int32), np.empty((0, 7), np.float32)
        else:
            order = np.argsort(frame.instances.id)
            ids, boxes = frame.instances.id[order], np.asarray(frame.instances.box)[order]
        point_ids = np.asarray(frame.points.instance)
        is_person = np.isin(point_ids, ids)
        instance[is_person] = ids.searchsorted(point_ids[is_person])
        if frame.sensor_pose is not None:
            rotation, position = frame.sensor_pose[:3, :3], frame.sensor_pose[:3, 3]
            xyz = (xyz - position) @ rotation
            boxes[:, :3] = (boxes[:, :3] - position) @ rotation
            boxes[:, 6] -= np.arctan2(rotation[1, 0] - rotation[0, 1], rotation[:2, :2].trace())
        return cls(xyz, instance, boxes)

    def count_points(self) -> I64:
        """Return the (M,) point count of each person."""
        return np.bincount(self.instance[self.instance >= 0], minlength=len(self.boxes))


def sample_examples(sweep: LabelledSweep, point_count: int) -> SampledFrames:
    """Sample K = `EXAMPLES_PER_SWEEP` proposals: those on people, and the most person-like others.

    Args:
        sweep: The sweep. Its contents seed the sample.
        point_count: N, the points in a crop.

    Returns:
        `descriptors` (K, D); `xyz` (K, N, 3) int8; `owner` (K, N); `point_count` (K,), which is 0
        where the sweep has too few proposals; `visible_heights` (K, 2); `target` (K,), from 0 to 1;
        and `box` (K, 7), the nearest person's in the view frame.
    """
    examples = _allocate_examples(point_count)
    grid = build_voxel_grid(sweep.xyz)
    proposals = find_proposals(grid)
    if not len(proposals.xy):
        return examples
    is_visible = sweep.count_points() >= MIN_PERSON_POINTS
    # The last row is far from every proposal, and stands in for the nearest person if none is near.
    boxes = np.concatenate([sweep.boxes, np.ones((1, 7), np.float32)])
    boxes[:, :3] = boxes[:, :3] @ grid.ground.level_from_sensor.T
    distances = np.linalg.norm(proposals.xy[:, None] - boxes[:, :2], axis=2)
    distances[:, :-1][:, ~is_visible] = np.inf
    distances[:, -1] = _POSITIVE_DISTANCES[1]
    targets = np.interp(distances.min(axis=1), _POSITIVE_DISTANCES, (1, 0))

    rng = create_rng("examples", len(sweep.xyz), len(grid.points))
    rows = _select_proposals(proposals.descriptors, targets > 0, rng)
    nearest = distances[rows].argmin(axis=1)
    frames = ViewFrames.from_positions(grid, proposals.xy[rows])
    crops = sample_crops(grid, frames, point_count)
    instance = sweep.instance[grid.point_index[crops.voxel_index]]
    view_boxes = boxes[nearest]
    view_boxes[:, :3] = frames.convert_to_view(view_boxes[:, None, :3])[:, 0]
    view_boxes[:, 6] -= frames.azimuth
    view_boxes[targets[rows] == 0, :3] = 0
    steps = np.rint((crops.xyz - np.array(COORDINATE_ORIGIN, np.float32)) / COORDINATE_STEP)
    values = {
        "descriptors": proposals.descriptors[rows],
        "xyz": steps.clip(-127, 127),
        "owner": np.select([instance == nearest[:, None], instance >= 0], [TARGET, BYSTANDER]),
        "point_count": crops.mask.sum(axis=1),
        "visible_heights": crops.visible_heights,
        "target": targets[rows],
        "box": view_boxes,
    }
    for name, array in values.items():
        examples[name][: len(rows)] = array
    return examples


def _allocate_examples(point_count: int) -> SampledFrames:
    count = EXAMPLES_PER_SWEEP
    return {
        "descriptors": np.zeros((count, DESCRIPTOR_WIDTH), np.float16),
        "xyz": np.zeros((count, point_count, 3), np.int8),
        "owner": np.zeros((count, point_count), np.int8),
        "point_count": np.zeros(count, np.int32),
        "visible_heights": np.zeros((count, 2), np.float32),
        "target": np.zeros(count, np.float32),
        "box": np.ones((count, 7), np.float32),
    }


def _select_proposals(descriptors: F32, is_positive: Bool, rng: np.random.Generator) -> I64:
    """Sample without replacement, in favour of compact objects that rise above the knees."""
    histograms = descriptors[:, : REGION_COUNT * BAND_COUNT].reshape(-1, REGION_COUNT, BAND_COUNT)
    central = histograms[:, :CENTRAL_REGION_COUNT, 2:6].sum(axis=(1, 2))
    weights = 0.05 + np.sqrt(central / (histograms.sum(axis=(1, 2)) + 1e-6)) * np.tanh(central / 4)
    priorities = rng.exponential(size=len(weights)) / weights
    positives = rng.permutation(np.flatnonzero(is_positive))
    priorities[positives[:_MAX_POSITIVES_PER_SWEEP]] = 0
    return np.argsort(priorities)[:EXAMPLES_PER_SWEEP]
