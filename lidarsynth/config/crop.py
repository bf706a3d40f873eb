"""The settings of a crop of a scene, and their defaults. docs/crops.md explains them."""

from pydantic import Field

from lidarsynth.config.validation import SettingsModel


class Cropping(SettingsModel):
    """How each person's box is enlarged, and which tracks are kept."""

    margin: float = Field(default=0.2, ge=0, le=5)
    """The mean distance by which each face of the box moves outwards, in metres."""
    jitter: float = Field(default=0.5, ge=0, le=1)
    """The largest fraction by which one face's distance differs from `margin`."""
    min_points: int = Field(default=10, ge=0)
    """A track is dropped if its person has fewer points in every frame."""

    @property
    def max_padding(self) -> float:
        """The largest distance by which a face moves, in metres."""
        return self.margin * (1 + self.jitter)


DEFAULT_CROPPING = Cropping()
