"""The settings of `train`, with every default. docs/training.md explains them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from lidarsynth.config.fields import InputPath, OneOrMany
from lidarsynth.config.validation import SettingsModel

BUDGETS = ("minutes", "steps", "epochs")


def _normalise_fresh_setting(value: Any) -> Any:
    """Convert `true` to the default scan settings, and a path to a scan settings file."""
    if isinstance(value, bool):
        return {} if value else None
    return {"config": str(Path(value).absolute())} if isinstance(value, str | Path) else value


class Size(SettingsModel):
    """Layer sizes. Each network reads those that apply to it; the limits bound a file's claims."""

    tokens: int = Field(default=48, ge=1, le=1024)
    width: int = Field(default=64, ge=8, le=1024)
    depth: int = Field(default=4, ge=1, le=32)
    heads: int = Field(default=4, ge=1, le=32)
    point_width: int = Field(default=32, ge=4, le=1024, multiple_of=4)
    refinements: int = Field(default=1, ge=0, le=8)
    context_width: int = Field(default=0, ge=0, le=1024, multiple_of=4)
    patch_points: int = Field(default=16, ge=2, le=1024)
    global_points: int = Field(default=64, ge=2, le=8192)
    decoder_depth: int = Field(default=1, ge=1, le=32)
    head_width: int = Field(default=128, ge=2, le=4096, multiple_of=2)
    neighbours: int = Field(default=16, ge=1, le=256)
    radius: float = Field(default=0.25, gt=0)
    layers: Literal[14, 50] = 14
    voxel: float = Field(default=0.04, ge=0.005)

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the heads")
        return self


class Architecture(SettingsModel):
    """The settings needed to rebuild a network. They are stored with its weights."""

    task: str
    encoder: str = "transformer"
    points: int = Field(default=128, ge=8, le=8192)
    size: Size = Size()
    frames: int = Field(default=30, ge=1, le=1024)
    labels: Literal["stored", "predicted"] = "stored"
    turn: bool = True
    part_patches: bool = True
    spatial_mask: float = Field(default=0.6, ge=0, lt=1)
    temporal_mask: float = Field(default=0.8, ge=0, lt=1)
    one_mask: bool = False
    hide_centres: bool = False
    global_token: bool = True
    flow_token: bool = True
    bag: int = Field(default=1, ge=1, le=16)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    imu: bool = False
    colour: bool = False
    relative_edges: bool = False
    outline: bool = False
    clips: int = Field(default=3, ge=2, le=7)
    gap: int = Field(default=10, ge=0, le=1024)


class TrainSettings(Architecture):
    """Every setting that affects a run's result. A run resumes only with equal values."""

    data: OneOrMany[InputPath] = ()
    where: dict[str, OneOrMany[Annotated[str, BeforeValidator(str)]]] = Field(default_factory=dict)
    fraction: float = Field(default=1.0, gt=0, le=1)
    protocol: str | None = None
    fresh: Annotated[dict[str, Any] | None, BeforeValidator(_normalise_fresh_setting)] = None
    echo: int = Field(default=1, ge=1, le=64)
    init: str | None = None
    minutes: float | None = Field(default=None, gt=0)
    steps: int | None = Field(default=None, ge=1)
    epochs: float | None = Field(default=None, gt=0)
    batch: int = Field(default=32, ge=1, le=65_536)
    pass_size: int | None = Field(default=None, ge=1)
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: float = Field(default=0.006, gt=0)
    schedule: Literal["cosine", "step"] = "cosine"
    weight_decay: float = Field(default=0.02, ge=0)
    clip: float = Field(default=1.0, gt=0)
    smoothing: float = Field(default=0.0, ge=0, lt=1)
    validation_examples: int = Field(default=1500, ge=1)
    holdout: bool = True
    augment: bool = True
    mirror: bool = True
    spin: float = Field(default=0.3, ge=0, le=10)
    warp: float = Field(default=1.0, ge=0, le=8)
    jitter: float = Field(default=0.0, ge=0, le=1)
    tilt: float = Field(default=0.0, ge=0, le=180)
    cut: float = Field(default=0.0, ge=0, le=1)
    thin: float = Field(default=0.0, ge=0, le=1)
    elastic: float = Field(default=0.0, ge=0, le=0.1)
    blur: float = Field(default=0.0, ge=0, le=1)
    outliers: float = Field(default=0.0, ge=0, le=1)
    arm_scale: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    stretch: float = Field(default=1.0, ge=1, le=4)
    seed: int = Field(default=0, ge=0)

    @property
    def architecture(self) -> Architecture:
        """The subset of these settings that is stored with the weights."""
        return Architecture(**{name: getattr(self, name) for name in Architecture.model_fields})

    @model_validator(mode="after")
    def _check_budget_and_data(self) -> Self:
        if sum(getattr(self, name) is not None for name in BUDGETS) != 1:
            raise ValueError("give one of minutes, steps and epochs")
        if self.fresh is not None and (self.epochs or self.data or self.where or self.fraction < 1):
            raise ValueError("fresh scans take no data, where or fraction, and have no epochs")
        return self
