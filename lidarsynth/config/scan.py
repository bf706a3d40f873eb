"""The settings of `scan` and `build-flow`, and their defaults. docs/settings.md explains them."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from lidarsynth.body.parts import DEFAULT_PARTS, NOISE
from lidarsynth.body.skeleton import JOINT_NAMES
from lidarsynth.config.appearance import CLEAN_APPEARANCE, Actions, Clothing, Props
from lidarsynth.config.crowd import Crowd
from lidarsynth.config.environment import EnvironmentSetting
from lidarsynth.config.fields import (
    Fraction,
    InputPath,
    Interval,
    MeshFile,
    Metres,
    OneOrMany,
    Rate,
    make_choice_validator,
)
from lidarsynth.config.physics import CLEAN_PHYSICS, Beam, Noise
from lidarsynth.config.validation import SettingsModel
from lidarsynth.errors import LidarsynthError
from lidarsynth.io.paths import expand_user


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.PatternError, OverflowError, RecursionError) as error:
        raise ValueError(f"give a valid regular expression: {error}") from error
    return pattern


def _resolve_sensor_name(value: Any) -> str:
    """Return a preset's name, or a file's absolute path, which `--config` finds from anywhere."""
    path = expand_user(str(value))
    return str(path.absolute()) if path.is_file() else str(value)


UP_AXES = ("x", "y", "z", "-x", "-y", "-z")
MOTION_UNITS = ("m", "cm", "mm", "in")
OCCLUDER_KINDS = ("pole", "wall", "passer-by")


class Mount(SettingsModel):
    """The sensor's height, orientation and motion."""

    height: Interval[Metres] = (0.8, 2.0)
    tilt_deg: float = Field(default=2.0, ge=0, le=90)
    pitch_deg: float = Field(default=0.0, ge=-90, le=90)
    moving: Fraction = 0.0
    speed: Interval[Annotated[float, Field(ge=0, le=50)]] = (0.3, 1.5)
    turn_deg: float = Field(default=5.0, ge=0, le=180)


class Occlusion(SettingsModel):
    """The removal of a fraction of a person's points."""

    probability: Fraction = 0.2
    share: Interval[Fraction] = (0.1, 0.4)


class Occluders(SettingsModel):
    """Objects between the sensor and the person."""

    probability: Fraction = 0.15
    kinds: OneOrMany[Annotated[str, make_choice_validator(*OCCLUDER_KINDS)]] = Field(
        default=OCCLUDER_KINDS, min_length=1
    )


class SceneFile(MeshFile):
    """A static scene, with the positions of the sensor and the floor in it."""

    sensor_at: tuple[float, float] = (0.0, 0.0)
    floor: float = 0.0


class Surroundings(SettingsModel):
    """The ground, clutter or static scene that is included in a person's crop."""

    probability: Fraction = 0.2
    margin: Interval[Metres] = (0.0, 0.25)
    clutter: Fraction = 0.5
    scene: SceneFile | None = None


class ScanSettings(SettingsModel):
    """All settings that determine the data of a scanned dataset."""

    amass: OneOrMany[InputPath] = ()
    surreal: OneOrMany[InputPath] = ()
    bvh: OneOrMany[InputPath] = ()
    rate_overrides: dict[str, Rate] = Field(default_factory=dict)
    up_axis: Annotated[str, make_choice_validator(*UP_AXES)] | None = None
    motion_unit: Annotated[str, make_choice_validator(*MOTION_UNITS)] | None = None
    bvh_joints: dict[Annotated[str, make_choice_validator(*JOINT_NAMES)], str] = Field(
        default_factory=dict
    )
    subject_pattern: Annotated[str, Field(min_length=1), AfterValidator(_check_regex)] | None = None
    actions: Actions = ()
    body_model: InputPath | None = None
    children: Fraction = 0.15
    sensor: OneOrMany[Annotated[str, BeforeValidator(_resolve_sensor_name)]] = Field(
        default=("os1-128",), min_length=1
    )
    rate: Rate | None = None
    columns: int | None = Field(default=None, ge=1, le=36_000)
    distance: Interval[Annotated[float, Field(gt=0, le=1000)]] | None = None
    partial_views: Fraction = 0.0
    frames: int | None = Field(default=None, ge=1, le=100_000_000)
    clip_frames: int = Field(default=64, ge=1)
    views: int = Field(default=1, ge=1, le=1000)
    seed: int = Field(default=0, ge=0)
    flow: Annotated[
        Literal["none", "exact", "matched"], make_choice_validator("none", "exact", "matched")
    ] = "none"
    match_distance: float = Field(default=0.05, gt=0)
    parts: dict[str, OneOrMany[int]] = DEFAULT_PARTS
    faces: bool = False
    intensity: bool = False
    imu: bool = False
    sweep_steps: int = Field(default=3, ge=1, le=32)
    people: Interval[Annotated[int, Field(ge=0, le=1000)]] | None = None
    environment: OneOrMany[EnvironmentSetting] = ()
    crowd: Crowd = Crowd()
    beam: Beam = Beam()
    mount: Mount = Mount()
    noise: Noise = Noise()
    clothing: Clothing = Clothing()
    props: Props = Props()
    occlusion: Occlusion = Occlusion()
    occluders: Occluders = Occluders()
    surroundings: Surroundings = Surroundings()

    @model_validator(mode="before")
    @classmethod
    def _enable_scene_intensity(cls, values: Any) -> Any:
        """Store intensity in scenes by default, because detectors take it as an input."""
        if isinstance(values, dict) and values.get("people") is not None:
            return {"intensity": True} | values
        return values

    @field_validator("distance", mode="before")
    @classmethod
    def _expand_single_distance(cls, value: Any) -> Any:
        """Expand one number to an interval of 5% on each side, within which a person can move."""
        if isinstance(value, int | float) and 0 < value <= 1000:
            return round(0.95 * value, 6), min(round(1.05 * value, 6), 1000)
        return value

    @field_validator("parts")
    @classmethod
    def _check_joint_partition(
        cls, parts: dict[str, tuple[int, ...]]
    ) -> dict[str, tuple[int, ...]]:
        joint_indices = sorted(joint for joints in parts.values() for joint in joints)
        covers_each_joint_once = joint_indices == list(range(24))
        if not covers_each_joint_once or NOISE in parts or not all(parts.values()):
            raise ValueError(f"put each joint from 0 to 23 in one part, and name none {NOISE}")
        return parts

    def check_combination(self) -> None:
        """Check that the settings apply together. A partial config need not pass this check.

        Raises:
            LidarsynthError: A setting would have no effect, or has no meaning in scenes.
        """
        if self.actions and (self.amass or self.surreal or self.bvh):
            raise LidarsynthError(
                "--action selects built-in motions, so it does not apply to motion files. Omit it."
            )
        if self.people is None:
            if self.environment or self.crowd != Crowd():
                raise LidarsynthError(
                    "--environment and the crowd settings apply only to scenes. Add --people MIN "
                    "MAX, such as --people 5 20."
                )
            return
        conflicts = {
            "--flow matched. Use --flow exact": self.flow == "matched",
            "--imu. Omit it": self.imu,
            "--views. Raise --frames, or use a rig as --sensor": self.views > 1,
            "surroundings.scene. Give the mesh as --environment": self.surroundings.scene,
        }
        for text, is_set in conflicts.items():
            if is_set:
                raise LidarsynthError(f"Scenes (--people) do not support {text}.")

    @property
    def has_sensor_poses(self) -> bool:
        """Whether sequences have `frames/sensor_pose`."""
        mount = self.mount
        return bool(self.people or mount.tilt_deg or mount.pitch_deg or mount.moving)

    @property
    def part_names(self) -> tuple[str, ...]:
        """The name of each part label, with the noise label last."""
        return (*self.parts, NOISE)


CLEAN: dict[str, Any] = {
    "sweep_steps": 1,
    "mount": {"tilt_deg": 0, "pitch_deg": 0, "moving": 0},
    **CLEAN_PHYSICS,
    **CLEAN_APPEARANCE,
    "occlusion": {"probability": 0},
    "occluders": {"probability": 0},
    "surroundings": {"probability": 0, "scene": None},
}
"""The overrides that `--clean` applies."""
