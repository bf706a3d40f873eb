from dataclasses import replace

import numpy as np
import pytest
import torch
from support.training import (
    TINY,
    create_task,
    make_gaussian_cloud,
    make_sequence,
    train_tiny_model,
    write_dataset,
)

import lidarsynth
from lidarsynth.models.data.windows import collate_windows
from lidarsynth.models.networks.flow_context import FlowContext, PairSummaries, PairTransforms
from lidarsynth.models.tasks import flow_prediction
from lidarsynth.models.tasks.augmentation import make_z_rotation
from lidarsynth.models.tasks.flow_pairs import augment_windows, compute_pair_transforms
from lidarsynth.shards.records import Frames

X_AXIS = np.array([1.0, 0.0, 0.0])
CONTEXT_SIZE = TINY["size"] | {"context_width": 8}


@pytest.fixture
def context_model():
    """A task, its settings, and a random network whose corrections are not zero."""
    task, settings = create_task("hmflow", points=32, size=CONTEXT_SIZE, augment=False)
    torch.manual_seed(0)
    network = task.build_network().eval()
    torch.nn.init.normal_(network.context.head.weight, std=0.3)
    return task, settings, network


def make_moving_sequence(frame_count, point_count=40, step=0.1):
    return make_sequence(
        [make_gaussian_cloud(point_count, i) + step * i * X_AXIS for i in range(frame_count)]
    )


def predict_flows(task, network, sequences):
    return [sequence.points.flow for sequence in task.predict_sequences(network, sequences)]


def test_only_whole_body_motion_shifts_the_second_frame():
    body = torch.tensor(make_gaussian_cloud(200), dtype=torch.float32)
    legs, torso = body[body[:, 2].argsort()].chunk(2)
    assert torso[:, 2].mean() - legs[:, 2].mean() > 0.6
    offsets = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.7, 0.0], [2.0, 0.0, 1.0]])
    xyz = torch.stack([legs.expand(3, -1, -1), torch.stack([torso, legs, legs])], dim=1)
    xyz[:, 1] += offsets[:, None]
    transforms = compute_pair_transforms(xyz, torch.ones(3, 2, 100, dtype=torch.bool))
    torch.testing.assert_close(transforms.shift[:, 0], offsets, atol=1e-5, rtol=0)


def test_augmented_flow_ends_at_the_augmented_next_frame():
    task, settings = create_task("hmflow", points=64, size=CONTEXT_SIZE, tilt=60, cut=1, thin=0.5)
    cloud = make_gaussian_cloud(64)
    sequence = make_sequence([cloud + 0.1 * i * X_AXIS for i in range(4)])
    torch.manual_seed(0)
    batch = collate_windows([sequence] * 64, task.sample_inputs, task.frames)
    windows = augment_windows(batch, settings)
    xyz, mask = windows["xyz"].double(), windows["mask"]
    distances = torch.cdist((xyz + windows["flow"])[:, :-1], xyz[:, 1:]).amin(-1)
    assert distances.max() < 1e-4
    assert 0.3 < mask.float().mean() < 0.9
    assert (mask[..., 1:] <= mask[..., :-1]).all()


@pytest.mark.parametrize(("head_index", "step"), [(4, -1), (5, 1)])
def test_context_reads_the_adjacent_flow_along_each_trajectory(head_index, step):
    torch.manual_seed(0)
    # Four patches that are far apart, in four frames, each with its own trajectory.
    velocities = 0.2 * torch.randn(3, 4, 3) + torch.tensor([1.0, 0.0, 0.0])
    start = torch.tensor([[5.0, 0, 0], [5, 2, 0], [5, 0, 2], [7, 0, 0]])
    positions = start + velocities.cumsum(0) - velocities
    transforms = PairTransforms(
        centroid=positions.mean(1, keepdim=True),
        shift=torch.randn(3, 1, 3),
        rotation=make_z_rotation(torch.tensor([0.3, 2.0, -1.5])),
    )
    summaries = PairSummaries(
        centres=(positions - transforms.centroid) @ transforms.rotation,
        mask=torch.ones(3, 4, dtype=torch.bool),
        flow=(velocities - transforms.shift) @ transforms.rotation,
        features=torch.zeros(3, 4, 16),
    )
    context = FlowContext(8, 8).requires_grad_(False)
    context.head.bias[head_index] = 1 / 0.3
    corrections = context(summaries, transforms, torch.ones(3, dtype=torch.bool))
    expected = velocities[(torch.arange(3) + step).clamp(0, 2)]
    actual = transforms.restore_flow(summaries.flow + corrections)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_batching_and_chunking_do_not_change_the_flow(context_model, monkeypatch):
    task, _, network = context_model
    sequences = [make_moving_sequence(7), make_moving_sequence(3, 5), make_moving_sequence(1)]
    expected = [predict_flows(task, network, [sequence])[0] for sequence in sequences]
    monkeypatch.setattr(flow_prediction, "_CONTEXT_CHUNK_PAIRS", 2)
    actual = predict_flows(task, network, sequences)
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-4)


def test_context_stops_at_a_time_gap(context_model):
    task, _, network = context_model
    sequence = make_moving_sequence(6)
    with_gap = replace(sequence, frames=Frames(time=np.array([0, 0.1, 0.2, 1.0, 1.1, 1.2])))
    halves = [sequence.slice_frames(0, 3), sequence.slice_frames(3, 6)]
    continuous, actual, before, after = predict_flows(
        task,
        network,
        [sequence, with_gap, *halves],
    )
    np.testing.assert_allclose(actual[:80], before[:80], atol=1e-4)
    np.testing.assert_allclose(actual[120:], after, atol=1e-4)
    assert np.abs(continuous[120:] - after).max() > 1e-3


@pytest.mark.parametrize("frame_count", [2, 4])
@pytest.mark.parametrize("step", [0.1, 0.9])
def test_training_and_prediction_have_the_same_error(context_model, frame_count, step):
    task, settings, network = context_model
    sequence = make_moving_sequence(frame_count, point_count=32, step=step)
    (flow,) = predict_flows(task, network, [sequence])
    errors = np.linalg.norm(flow - sequence.points.flow, axis=1)[:-32]
    batch = collate_windows([sequence] * 2, task.sample_inputs, task.frames)
    loss = task.compute_loss(lambda *inputs: network(*inputs)[-1:], batch, settings)
    assert loss.item() == pytest.approx(errors.mean(), abs=1e-4)


def test_context_run_starts_from_a_pair_run_on_two_frame_sequences(tmp_path):
    data = write_dataset(tmp_path / "data", [make_moving_sequence(2)])
    first = train_tiny_model("hmflow", tmp_path / "first", data)
    second = train_tiny_model(
        "hmflow", tmp_path / "second", data, init=first, size=CONTEXT_SIZE, learning_rate=1e-9
    )
    expected, actual = (lidarsynth.evaluate(run, data, split="all") for run in (first, second))
    assert (actual["scored"], actual["left_out"]) == (1, 0)
    assert actual["epe"] == pytest.approx(expected["epe"], abs=1e-5)
