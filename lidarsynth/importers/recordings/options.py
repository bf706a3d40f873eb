"""The options for reading recordings."""

from typing import Self

from pydantic import Field, model_validator

from lidarsynth.config.validation import SettingsModel
from lidarsynth.importers.normalise import check_axis_and_unit


class RecordingOptions(SettingsModel):
    """How to interpret a recording."""

    topic: str | None = Field(default=None, description="A bag's topic, or a capture's sensor.")
    rate: float | None = Field(default=None, gt=0, description="Sweeps a second, without stamps.")
    up: str | None = Field(default=None, description="The points' axis that points up.")
    unit: str = Field(default="m", description="The points' unit of length.")
    bin_columns: int | None = Field(default=None, ge=3, description="Values in a row of a .bin.")

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        check_axis_and_unit(self.up or "z", self.unit)
        return self
