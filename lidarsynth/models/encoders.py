"""The encoder registry: how to build each network, what it reads, and its default settings.

To add an encoder, write its module in `networks/` and declare it here. Builders import their
networks when called, so that `--help` can list the encoders without importing torch.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torch import nn

    from lidarsynth.models.networks.clip_encoder import ClipEncoder
    from lidarsynth.models.settings import Architecture

SettingsLayer = dict[str, Any]
"""Values for some fields of `TrainSettings`."""


@dataclass(frozen=True, eq=False)
class EncoderSpec:
    """The declaration of one value of the `encoder` setting."""

    name: str
    build: Callable[[Architecture, int], nn.Module]
    """Builds the network with random weights, from the architecture and the number of parts."""
    defaults: SettingsLayer = field(default_factory=dict)
    """The settings that differ from the defaults of `TrainSettings`."""
    paper_settings: SettingsLayer = field(default_factory=dict)
    """A clip encoder's published size and optimiser, for the `paper` presets."""
    reads_parts: bool = False
    """Whether part labels and flow are inputs."""
    supports_colour_and_outline: bool = False
    """Whether the `colour` and `outline` settings apply."""


def _build_part_transformer(architecture: Architecture, part_count: int) -> nn.Module:
    from lidarsynth.models.networks.transformer import PartTransformer

    return PartTransformer(architecture.size, part_count)


def _build_joint_transformer(architecture: Architecture, part_count: int) -> nn.Module:
    from lidarsynth.models.networks.joint_transformer import JointTransformer

    return JointTransformer(architecture.size, part_count)


def _build_pointnext(
    variant: Literal["s", "b", "l"], architecture: Architecture, part_count: int
) -> nn.Module:
    from lidarsynth.models.interpolation import PartInterpolator
    from lidarsynth.models.networks.pointnext import PointNeXt

    return PartInterpolator(PointNeXt(variant, part_count))


def _build_flow_transformer(architecture: Architecture, part_count: int) -> nn.Module:
    from lidarsynth.models.networks.flow_transformer import ContextFlowTransformer, FlowTransformer

    size = architecture.size
    return ContextFlowTransformer(size) if size.context_width else FlowTransformer(size)


def _build_flot(architecture: Architecture, part_count: int) -> nn.Module:
    from lidarsynth.models.interpolation import FlowInterpolator
    from lidarsynth.models.networks.flot import Flot

    return FlowInterpolator(Flot())


def _build_stencoder(architecture: Architecture, part_count: int) -> ClipEncoder:
    from lidarsynth.models.networks.stencoder import STEncoder

    return STEncoder(architecture, part_count)


def _build_meteornet(architecture: Architecture, part_count: int) -> ClipEncoder:
    from lidarsynth.models.networks.meteornet import MeteorNet

    return MeteorNet(architecture)


def _build_minknet(architecture: Architecture, part_count: int) -> ClipEncoder:
    from lidarsynth.models.networks.minknet import MinkNet

    return MinkNet(architecture)


def _build_detector(architecture: Architecture, part_count: int) -> nn.Module:
    from lidarsynth.models.detection.network import DetectorNetwork

    return DetectorNetwork(architecture.size)


_POINTNEXT_DEFAULTS = {
    "points": 384,
    "optimiser": "adamw",
    "learning_rate": 0.01,
    "weight_decay": 1e-4,
    "clip": 10,
    "smoothing": 0.2,
}
"""PointNeXt's recipe for indoor scenes. The paper gives none for people."""
_CLIP_DEFAULTS: SettingsLayer = {"batch": 16, "learning_rate": 0.003, "weight_decay": 0.05}
_SHORT_CLIP_DEFAULTS = _CLIP_DEFAULTS | {
    "points": 128,
    "frames": 8,
    "size": {"tokens": 128, "point_width": 16, "width": 256},
}

JOINT_TRANSFORMER = EncoderSpec(
    name="joint-transformer",
    build=_build_joint_transformer,
    defaults={
        "learning_rate": 0.004,
        "tilt": 50,
        "cut": 0.3,
        "thin": 0.2,
        "elastic": 0.008,
        "blur": 0.3,
        "outliers": 0.5,
        "arm_scale": (0.97, 1.14),
    },
)
FLOT = EncoderSpec(
    name="flot",
    build=_build_flot,
    defaults={
        "points": 384,
        "batch": 4,
        "optimiser": "adamw",
        "learning_rate": 0.001,
        "weight_decay": 0,
        "clip": 1000,
        "schedule": "step",
    },
)
STENCODER = EncoderSpec(
    name="stencoder",
    build=_build_stencoder,
    defaults=_CLIP_DEFAULTS | {"points": 160, "size": {"width": 64, "depth": 2, "point_width": 16}},
    paper_settings={
        "points": 384,
        "turn": False,
        "size": {
            "width": 384,
            "depth": 4,
            "heads": 6,
            "point_width": 128,
            "patch_points": 48,
            "global_points": 384,
            "decoder_depth": 2,
            "head_width": 256,
        },
        "optimiser": "adamw",
        "learning_rate": 5e-4,
        "weight_decay": 0.05,
        "clip": 10,
        "batch": 256,
        "pass_size": 8,
        "epochs": 100,
    },
    reads_parts=True,
)
METEORNET = EncoderSpec(
    name="meteornet",
    build=_build_meteornet,
    defaults=_SHORT_CLIP_DEFAULTS | {"relative_edges": True},
    paper_settings={
        "points": 2048,
        "turn": False,
        "relative_edges": False,
        "size": {
            "tokens": 1024,
            "neighbours": 32,
            "radius": 0.795,
            "point_width": 32,
            "width": 512,
            "head_width": 512,
        },
        "optimiser": "adamw",
        "learning_rate": 1e-3,
        "weight_decay": 0,
        "clip": 1000,
    },
    supports_colour_and_outline=True,
)
MINKNET = EncoderSpec(
    name="minknet",
    build=_build_minknet,
    defaults=_SHORT_CLIP_DEFAULTS,
    paper_settings={
        "points": 2048,
        "turn": False,
        "size": {"layers": 50, "voxel": 0.02, "point_width": 64, "width": 1024, "head_width": 512},
        "optimiser": "sgd",
        "learning_rate": 1e-3,
        "weight_decay": 1e-4,
        "clip": 1000,
    },
    supports_colour_and_outline=True,
)


def index_encoders(*specs: EncoderSpec) -> dict[str, EncoderSpec]:
    """Return the declarations by name."""
    return {spec.name: spec for spec in specs}


PART_ENCODERS = index_encoders(
    EncoderSpec("transformer", _build_part_transformer),
    JOINT_TRANSFORMER,
    EncoderSpec("pointnext-s", partial(_build_pointnext, "s"), _POINTNEXT_DEFAULTS),
    EncoderSpec("pointnext-b", partial(_build_pointnext, "b"), _POINTNEXT_DEFAULTS),
    EncoderSpec("pointnext-l", partial(_build_pointnext, "l"), _POINTNEXT_DEFAULTS),
)
"""All but `JOINT_TRANSFORMER` have the interface of `PartTransformer`."""
FLOW_ENCODERS = index_encoders(
    EncoderSpec("transformer", _build_flow_transformer, {"size": {"tokens": 32, "depth": 3}}),
    FLOT,
)
"""Networks with the interface of `FlowTransformer`."""
_DETECTOR_DEFAULTS: SettingsLayer = {
    "size": {"point_width": 32, "width": 64, "head_width": 128},
    "batch": 8,
    "echo": 16,
    "validation_examples": 100,
}
DETECTOR_ENCODERS = index_encoders(EncoderSpec("view-cnn", _build_detector, _DETECTOR_DEFAULTS))
CLIP_ENCODERS = index_encoders(STENCODER, METEORNET, MINKNET)
"""Subclasses of `ClipEncoder`."""
