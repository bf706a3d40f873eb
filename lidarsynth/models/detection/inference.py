"""Detection in one sweep: ground, proposals, gate, verifier, suppression and point labels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import expit

from lidarsynth.array_types import F32, I32, I64
from lidarsynth.models.detection.crops import ViewFrames, list_crop_voxels, sample_crops
from lidarsynth.models.detection.network import CropTensors, DetectorNetwork, Verdicts
from lidarsynth.models.detection.proposals import find_proposals
from lidarsynth.models.detection.records import DEFAULT_MIN_SCORE, Detections
from lidarsynth.models.detection.voxels import GROUND_CLEARANCE, VoxelGrid, build_voxel_grid
from lidarsynth.shards.records import NO_INSTANCE

MAX_CANDIDATES = 1024
"""The most proposals of a sweep that are verified."""
_MIN_GATE_LOGIT = -3.5
_VERIFIER_WEIGHT = 1.1
_GATE_WEIGHT = 0.3
_LOGIT_BIAS = -1.2
"""Training oversamples people and hard negatives. These three undo that: they are a logistic
regression of both stages' logits on synthetic validation scenes."""
_MIN_REFINED_LOGIT = -3.5
_SURFACE_OFFSET = 0.08
"""Metres from a person's centre towards the sensor, where their proposal usually is."""
_SUPPRESSION_DISTANCE = 0.28
_CROPS_PER_PASS = 64
"""Bounds the activations, so that they stay in a CPU's cache."""


@dataclass(frozen=True, eq=False)
class _Candidates:
    """K verified crops."""

    boxes: F32
    """(K, 7) in the levelled frame."""
    logits: F32
    """(K,) calibrated."""
    gate_logits: F32
    shape_codes: F32
    azimuths: F32
    """(K,) of the view frames in which `shape_codes` apply."""

    def __getitem__(self, rows: I64 | slice) -> _Candidates:
        return _Candidates(*(values[rows] for values in vars(self).values()))


@torch.inference_mode()
def detect_in_sweep(
    network: DetectorNetwork, xyz: F32, *, point_count: int, min_score: float
) -> Detections:
    """Find the people in a sweep.

    Args:
        network: The trained network.
        xyz: (P, 3) contiguous points in the sensor's frame. Rows may be non-finite.
        point_count: The points in a crop.
        min_score: The lowest score to return.

    Returns:
        The detections.
    """
    grid = build_voxel_grid(xyz)
    is_ground = grid.ground.heights < GROUND_CLEARANCE
    positions, gate_logits = _select_proposals(network, grid)
    if not len(positions):
        return Detections.create_empty(len(xyz), is_ground)
    candidates = _verify_positions(
        network, grid, positions, gate_logits=gate_logits, point_count=point_count
    )
    candidates = _suppress_duplicates(candidates)
    candidates = _suppress_duplicates(_refine_candidates(network, grid, candidates, point_count))
    scores = expit(candidates.logits)
    count = int((scores >= min_score).sum())
    # All confident people compete for points, so `min_score` does not change anyone's points.
    labelled_count = max(count, int((scores >= DEFAULT_MIN_SCORE).sum()))
    instance = _label_points(network, grid, candidates[:labelled_count])
    instance[instance >= count] = NO_INSTANCE
    boxes = candidates.boxes[:count]
    boxes[:, :3] = boxes[:, :3] @ grid.ground.level_from_sensor
    return Detections(boxes, scores[:count], instance, is_ground & (instance == NO_INSTANCE))


def _select_proposals(network: DetectorNetwork, grid: VoxelGrid) -> tuple[F32, F32]:
    """Return the (K, 2) proposals that pass the gate, and their (K,) logits."""
    proposals = find_proposals(grid)
    descriptors = torch.from_numpy(proposals.descriptors).to(network.device)
    logits = network.score_proposals(descriptors).cpu().numpy()
    order: I64 = np.argsort(-logits)[:MAX_CANDIDATES]
    order = order[logits[order] > _MIN_GATE_LOGIT]
    return proposals.xy.take(order, axis=0), logits.take(order)


def _verify_positions(
    network: DetectorNetwork, grid: VoxelGrid, xy: F32, *, gate_logits: F32, point_count: int
) -> _Candidates:
    """Run the verifier on crops around one or more (K, 2) positions."""
    frames = ViewFrames.from_positions(grid, xy)
    crops = sample_crops(grid, frames, point_count)
    inputs = [
        torch.from_numpy(values).to(network.device).split(_CROPS_PER_PASS)
        for values in (crops.xyz, crops.mask, crops.visible_heights)
    ]
    passes = [network.verify_crops(CropTensors(*chunk)) for chunk in zip(*inputs, strict=True)]
    verdicts = Verdicts(*(torch.cat(chunks).cpu() for chunks in zip(*passes, strict=True)))
    centres = frames.convert_from_view(verdicts.centre.numpy()[:, None])[:, 0]
    yaws = _decode_yaws(verdicts.heading.numpy()) + frames.azimuth
    wrapped_yaws = np.arctan2(np.sin(yaws), np.cos(yaws))
    return _Candidates(
        boxes=np.column_stack([centres, verdicts.log_size.exp().numpy(), wrapped_yaws]),
        logits=_VERIFIER_WEIGHT * verdicts.logit.numpy() + _GATE_WEIGHT * gate_logits + _LOGIT_BIAS,
        gate_logits=gate_logits,
        shape_codes=verdicts.shape_code.numpy(),
        azimuths=frames.azimuth,
    )


def _decode_yaws(headings: F32) -> F32:
    """Take the body's axis from the doubled angle, which stays sharp if the front is uncertain."""
    axes: F32 = np.arctan2(headings[:, 3], headings[:, 2]) * np.float32(0.5)
    is_reversed = np.cos(axes) * headings[:, 0] + np.sin(axes) * headings[:, 1] < 0
    return np.where(is_reversed, axes + np.pi, axes)


def _refine_candidates(
    network: DetectorNetwork, grid: VoxelGrid, candidates: _Candidates, point_count: int
) -> _Candidates:
    """Verify the likely candidates again, centred on their boxes, and average both logits."""
    count = int((candidates.logits > _MIN_REFINED_LOGIT).sum())
    if not count:
        return candidates
    xy = candidates.boxes[:count, :2]
    distances = np.linalg.norm(xy, axis=1, keepdims=True)
    xy = xy * (distances / (distances + _SURFACE_OFFSET))
    refined = _verify_positions(
        network, grid, xy, gate_logits=candidates.gate_logits[:count], point_count=point_count
    )
    refined = replace(refined, logits=(refined.logits + candidates.logits[:count]) / 2)
    columns = zip(vars(refined).values(), vars(candidates[count:]).values(), strict=True)
    return _Candidates(*(np.concatenate(pair) for pair in columns))


def _suppress_duplicates(candidates: _Candidates) -> _Candidates:
    """Sort by falling logit, and drop each candidate that is near a better one that is kept."""
    order = np.argsort(-candidates.logits, kind="stable")
    pairs = KDTree(candidates.boxes[order, :2]).query_pairs(_SUPPRESSION_DISTANCE)
    is_kept = np.ones(len(order), bool)
    for better, worse in sorted(pairs):
        if is_kept[better]:
            is_kept[worse] = False
    return candidates[order[is_kept]]


def _label_points(network: DetectorNetwork, grid: VoxelGrid, candidates: _Candidates) -> I32:
    """Return each point's candidate, or -1. Unconfident candidates get only unclaimed points."""
    frames = ViewFrames(np.ascontiguousarray(candidates.boxes[:, :3]), candidates.azimuths)
    owners, voxels, offsets = list_crop_voxels(grid, frames)
    device = network.device
    shape_codes = torch.from_numpy(candidates.shape_codes.take(owners, axis=0)).to(device)
    logits = network.label_points(torch.from_numpy(offsets).to(device), shape_codes).cpu().numpy()
    owners, voxels, logits = (values[logits > 0] for values in (owners, voxels, logits))
    scores = expit(candidates.logits)[owners]
    priorities = np.where(scores >= DEFAULT_MIN_SCORE, 1 + scores * expit(logits), scores)
    order = np.argsort(-priorities, kind="stable")
    claimed_voxels, first_claims = np.unique(voxels[order], return_index=True)
    # The last entry serves the points that have no voxel.
    voxel_owners = np.full(len(grid.points) + 1, NO_INSTANCE, np.int32)
    voxel_owners[claimed_voxels] = owners[order[first_claims]]
    return voxel_owners.take(grid.voxel_index)
