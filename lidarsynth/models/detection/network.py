"""The detector's network: a gate that discards most proposals, and a verifier for the rest."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lidarsynth.models.detection.proposals import DESCRIPTOR_WIDTH
from lidarsynth.models.settings import Size

IMAGE_SHAPE = (24, 16, 8)
"""The rows, columns and depth slices of a rendered crop."""
_FEATURE_WIDTH = 128
_GATE_WIDTH = 64
_LABEL_WIDTH = 32
_COORDINATE_SCALE = 4.0
_TYPICAL_CENTRE = (0.0, 0.0, 0.85)
_TYPICAL_SIZE = (0.6, 0.6, 1.6)


class CropTensors(NamedTuple):
    """The verifier's input, for K crops of N points. See `Crops`."""

    xyz: Tensor
    """(K, N, 3)."""
    mask: Tensor
    """(K, N) false for padding."""
    visible_heights: Tensor
    """(K, 2)."""


class Verdicts(NamedTuple):
    """The verifier's output, in the view frames of K crops."""

    logit: Tensor
    """(K,) whether a person is at the crop's centre."""
    centre: Tensor
    """(K, 3) of that person's box."""
    log_size: Tensor
    """(K, 3) the logarithm of its length, width and height."""
    heading: Tensor
    """(K, 4) the cosine and sine of its yaw, and of twice its yaw."""
    shape_code: Tensor
    """(K, C) the input of `label_points` that describes the person."""


class _Convolution(nn.Module):
    """A padded 2-D convolution and ReLU. Its weight is a matrix, so that Muon optimises it."""

    def __init__(self, input_width: int, output_width: int, *, kernel: int, stride: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_width * kernel**2, output_width)
        self.kernel_shape = (output_width, kernel, kernel, input_width)
        self.stride = stride

    def forward(self, image: Tensor) -> Tensor:
        weight = self.linear.weight.view(self.kernel_shape).permute(0, 3, 1, 2)
        return nn.functional.conv2d(image, weight, self.linear.bias, self.stride, 1).relu_()


class ViewEncoder(nn.Module):
    """A convolutional network on a crop as the sensor sees it, with depth slices as channels."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        row_count, column_count, slice_count = IMAGE_SHAPE
        self.stem = nn.Sequential(
            _Convolution(slice_count, size.point_width, kernel=4, stride=2),
            _Convolution(size.point_width, size.width, kernel=3, stride=2),
        )
        self.block = _Convolution(size.width, size.width, kernel=3, stride=1)
        self.output = nn.Linear(size.width * row_count * column_count // 16, _FEATURE_WIDTH)
        self.norm = nn.LayerNorm(_FEATURE_WIDTH)

    def forward(self, xyz: Tensor, mask: Tensor) -> Tensor:
        """Encode the (K, N, 3) points that are in the (K, N) `mask` as (K, C) features."""
        features = self.stem(render_crops(xyz, mask).permute(0, 3, 1, 2))
        features = (features + self.block(features)).permute(0, 2, 3, 1).flatten(1)
        encoded: Tensor = self.norm(self.output(features))
        return encoded


class DetectorNetwork(nn.Module):
    """The gate and the verifier.

    Args:
        size: `point_width` is the channel count of the first convolution, `width` that of the
            others, and `head_width` the width of the layers that follow them.
    """

    typical_centre: Tensor
    typical_log_size: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(DESCRIPTOR_WIDTH, _GATE_WIDTH),
            nn.ReLU(),
            nn.Linear(_GATE_WIDTH, _GATE_WIDTH),
            nn.ReLU(),
            nn.Linear(_GATE_WIDTH, 1),
        )
        self.encoder = ViewEncoder(size)
        self.head = nn.Sequential(
            nn.Linear(_FEATURE_WIDTH + 3, size.head_width),
            nn.ReLU(),
            nn.Linear(size.head_width, size.head_width),
            nn.ReLU(),
        )
        self.box_output = nn.Linear(size.head_width, 11)
        self.shape_output = nn.Linear(size.head_width, _LABEL_WIDTH)
        self.label_embedding = nn.Linear(3, _LABEL_WIDTH)
        self.label_head = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Linear(_LABEL_WIDTH, _LABEL_WIDTH // 2),
            nn.ReLU(inplace=True),
            nn.Linear(_LABEL_WIDTH // 2, 1),
        )
        self.register_buffer("typical_centre", torch.tensor(_TYPICAL_CENTRE), persistent=False)
        self.register_buffer(
            "typical_log_size", torch.tensor(_TYPICAL_SIZE).log(), persistent=False
        )

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.typical_centre.device

    def forward(self, inputs: Tensor | CropTensors) -> Tensor | tuple[Verdicts, Tensor]:
        """Run either stage for training, whose wrapper exposes no other method.

        Args:
            inputs: Descriptors for the gate, or crops for the verifier.

        Returns:
            The result of `score_proposals`, or those of `verify_crops` and `label_points`.
        """
        if isinstance(inputs, Tensor):
            return self.score_proposals(inputs)
        verdicts = self.verify_crops(inputs)
        offsets = inputs.xyz - verdicts.centre.detach()[:, None]
        return verdicts, self.label_points(offsets, verdicts.shape_code[:, None])

    def score_proposals(self, descriptors: Tensor) -> Tensor:
        """Return the gate's (K,) logits for (K, DESCRIPTOR_WIDTH) descriptors."""
        logits: Tensor = self.gate(descriptors)[:, 0].float()
        return logits

    def verify_crops(self, crops: CropTensors) -> Verdicts:
        """Decide whether each crop is centred on a person, and estimate that person's box."""
        features = self.encoder(crops.xyz, crops.mask)
        log_count = crops.mask.sum(dim=1, keepdim=True).log1p() - 4
        hidden = self.head(torch.cat([features, log_count, crops.visible_heights], dim=1))
        logit, centre, log_size, heading = (
            self.box_output(hidden).float().split([1, 3, 3, 4], dim=1)
        )
        return Verdicts(
            logit=logit[:, 0],
            centre=0.2 * centre + self.typical_centre,
            log_size=0.3 * log_size + self.typical_log_size,
            heading=heading,
            shape_code=self.shape_output(hidden),
        )

    def label_points(self, offsets: Tensor, shape_code: Tensor) -> Tensor:
        """Return (...) logits of belonging to a person, for (..., 3) offsets from their centre."""
        hidden = self.label_embedding(_COORDINATE_SCALE * offsets) + shape_code
        logits: Tensor = self.label_head(hidden)[..., 0].float()
        return logits


def render_crops(xyz: Tensor, mask: Tensor) -> Tensor:
    """Spread points over an occupancy grid, by trilinear weights.

    Rows are 0.1 m high. Columns and slices are finest at the centre, 0.1 and 0.16 m, and widen
    towards the rim, where only the context is. Occupancy saturates, so that it depends little on
    the sensor's density.

    Args:
        xyz: (K, N, 3) in the view frames.
        mask: (K, N) the points to draw.

    Returns:
        (K, *IMAGE_SHAPE) values from 0 to 2, by z, y and x.
    """
    x, y, z = xyz.unbind(dim=2)
    fractions = (z / 2.3, 0.5 + (1.1 * y).tanh() / 1.6, 0.5 + (1.6 * x).tanh() / 1.75)
    cells = torch.zeros_like(mask[:, None], dtype=torch.long)
    weights = 3.0 * mask[:, None]
    for fraction, cell_count in zip(fractions, IMAGE_SHAPE, strict=True):
        position = fraction[:, None].clamp(0, 0.9999) * (cell_count - 1)
        upper_weights = weights * position.frac()
        weights = torch.cat([weights - upper_weights, upper_weights], dim=1)
        cells = cells * cell_count + position.long()
        cells = torch.cat([cells, cells + 1], dim=1)
    image = xyz.new_zeros(len(xyz), math.prod(IMAGE_SHAPE))
    image.scatter_add_(1, cells.flatten(1), weights.flatten(1))
    return image.clamp_(max=2).view(-1, *IMAGE_SHAPE)
