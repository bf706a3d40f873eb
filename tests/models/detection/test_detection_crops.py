"""Rendering and augmenting crops, and converting labelled frames."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from lidarsynth.models.detection.augmentation import TrainingCrops, augment_crops
from lidarsynth.models.detection.examples import TARGET, LabelledSweep
from lidarsynth.models.detection.network import render_crops
from lidarsynth.shards.records import Frame, Info, Instances, Points


def test_rendered_point_is_centred_on_its_height():
    xyz = torch.tensor([[[0.0, 0.0, 1.23], [0.3, 0.3, 0.3]]])
    image = render_crops(xyz, torch.tensor([[True, False]]))[0]
    expected_centres = (12.3, 7.5, 3.5)
    indices = np.indices(image.shape)
    centres = [np.average(index, weights=image.numpy()) for index in indices]
    np.testing.assert_allclose(centres, expected_centres, atol=1e-3)


def test_augmented_boxes_follow_their_points():
    """Each person is a line of points along their heading, through their centre."""
    torch.manual_seed(0)
    count = 200
    yaws = torch.rand(count) * 6.28
    headings = torch.stack([yaws.cos(), yaws.sin(), torch.zeros(count)], dim=1)
    centres = torch.tensor([0.1, 0.2, 0.9]).expand(count, 3)
    steps = torch.linspace(-0.4, 0.4, 32)
    crops = TrainingCrops(
        xyz=centres[:, None] + steps[:, None] * headings[:, None],
        mask=torch.ones(count, 32, dtype=torch.bool),
        owner=torch.full((count, 32), TARGET, dtype=torch.int8),
        visible_heights=torch.tensor([0, 2.75]).expand(count, 2),
        target=torch.ones(count),
        box=torch.cat([centres, torch.ones(count, 3), yaws[:, None]], dim=1),
    )
    augmented = augment_crops(crops)
    # The first crops get neighbours, which reorders their points.
    xyz, box = augmented.xyz[count // 2 :], augmented.box[count // 2 :]
    assert (xyz.mean(dim=1) - box[:, :3]).norm(dim=1).max() < 0.07
    directions = (steps[:, None] * xyz).sum(dim=1)
    assert (torch.atan2(directions[:, 1], directions[:, 0]) - box[:, 6]).cos().min() > 0.95
    assert (augmented.owner[: count // 4] != TARGET).any()


def test_labelled_sweep_is_in_the_frame_of_a_moved_sensor():
    scene_from_sensor = np.eye(4, dtype=np.float32)
    scene_from_sensor[:3, :3] = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    scene_from_sensor[:3, 3] = (10, 0, 0)
    boxes = np.array([[10, 5, 0, 1, 1, 2, 2], [0, 0, 0, 1, 1, 2, 0]], np.float32)
    frame = Frame(
        points=Points(np.float32([[10, 5, 0], [10, 1, 1]]), instance=np.int32([7, -1])),
        info=Info("scene"),
        sensor_pose=scene_from_sensor,
        instances=Instances(id=np.int32([7, 3]), box=boxes),
    )
    sweep = LabelledSweep.from_frame(frame)
    np.testing.assert_allclose(sweep.xyz, [[5, 0, 0], [1, 0, 1]], atol=1e-5)
    expected_box = [5, 0, 0, 1, 1, 2, 2 - np.pi / 2]
    np.testing.assert_allclose(sweep.boxes[sweep.instance[0]], expected_box, atol=1e-5)
    assert sweep.instance[1] == -1
    assert boxes[0, 0] == 10
