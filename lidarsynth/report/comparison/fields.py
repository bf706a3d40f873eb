"""Selection of the fields that a prediction and its ground truth can be compared on."""

import shlex
from dataclasses import dataclass

from lidarsynth.body.skeleton import JOINT_NAMES
from lidarsynth.errors import LidarsynthError
from lidarsynth.shards.dataset import Dataset

_COMPARABLE_FIELDS = (
    "points/part",
    "points/flow",
    "frames/joints",
    "instances/joints",
    "instances/box",
)


@dataclass(frozen=True)
class ComparedFields:
    """The result of `select_compared_fields`."""

    names: tuple[str, ...]
    """Such as "points/part"."""
    skip_reasons: tuple[str, ...]
    """Why each other predicted field is not compared."""


def get_predicted_fields(dataset: Dataset) -> dict[str, str]:
    """Return the model's name by predicted field. It is empty for unmarked scored detections."""
    model_by_field = {
        field: str(attributes["predicted_by"])
        for field, attributes in dataset.marks.items()
        if "predicted_by" in attributes
    }
    if "instances/score" in dataset.fields:
        for field in ("instances/box", "instances/joints"):
            if field in dataset.fields:
                model_by_field.setdefault(field, "")
    return model_by_field


def has_relative_joints(dataset: Dataset) -> bool:
    """Return whether `frames/joints` is relative to the pelvis."""
    return bool(dataset.marks.get("frames/joints", {}).get("root_relative"))


def select_compared_fields(predicted: Dataset, truth: Dataset) -> ComparedFields:
    """Select the predicted fields that `truth` has true values of.

    `predict` copies its input's other fields, which would compare as perfect. So only the fields
    marked `predicted_by` count, unless `predicted` has no such mark at all.

    Args:
        predicted: The dataset of predictions.
        truth: The dataset of ground truth.

    Returns:
        At least one field.

    Raises:
        LidarsynthError: The datasets are swapped or identical, or no field can be compared.
    """
    predicted_fields, truth_predictions = map(get_predicted_fields, (predicted, truth))
    if predicted_fields.keys() < truth_predictions.keys():
        command = ["lidarsynth", "view", str(truth.path), "--truth", str(predicted.path)]
        raise LidarsynthError(
            f"The datasets are swapped: {truth.path} holds the predictions. "
            f"Run `{shlex.join(command)}`."
        )
    if predicted.digest == truth.digest and predicted_fields == truth_predictions:
        raise LidarsynthError(
            f"{predicted.path} and {truth.path} hold the same data. "
            "Give the output of `lidarsynth predict`, and its input as --truth."
        )
    reason_by_field = {
        field: _find_skip_reason(field, predicted, truth)
        for field in _COMPARABLE_FIELDS
        if field in (predicted_fields or predicted.fields)
    }
    names = tuple(field for field, reason in reason_by_field.items() if not reason)
    skip_reasons = tuple(filter(None, reason_by_field.values()))
    if not names:
        cause = "; ".join(skip_reasons) or "it has no predicted parts, flow, joints or boxes"
        raise LidarsynthError(
            f"{predicted.path} cannot be compared with {truth.path}: {cause}. "
            "Give a --truth with true labels of a predicted field, or omit it."
        )
    return ComparedFields(names, skip_reasons)


def _find_skip_reason(field: str, predicted: Dataset, truth: Dataset) -> str:
    """Return why `field` cannot be compared, or an empty string if it can."""
    if field not in truth.fields:
        return f"the truth has no {field}"
    if field in (model_by_field := get_predicted_fields(truth)):
        return f"the truth's {field} is itself predicted by {model_by_field[field] or 'a model'}"
    if field == "points/part" and set(predicted.part_names) != set(truth.part_names):
        name = min(set(predicted.part_names) ^ set(truth.part_names))
        owner = "truth" if name in truth.part_names else "prediction"
        return f"the part names differ (only the {owner} has {name!r})"
    if field.endswith("joints"):
        for dataset in (predicted, truth):
            joint_count = dataset.shards[0].get_width(field)
            if joint_count != len(JOINT_NAMES):
                return f"{field} has {joint_count} joints, not SMPL's {len(JOINT_NAMES)}"
    return ""
