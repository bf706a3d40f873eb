"""The task registry. Each task defines its presets, loss, predictions and metrics.

To add a task, subclass `base.Task` in a new module and add a line to `_TASK_CLASSES`. Task modules
are imported on first use, so that `--help` can list the tasks without importing torch.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lidarsynth.errors import LidarsynthError, format_suggestions

if TYPE_CHECKING:
    from lidarsynth.models.tasks.base import Task

_TASK_CLASSES = {
    "hbseg": "parts:PartTask",
    "hmflow": "flow:FlowTask",
    "detector": "detection:DetectionTask",
    "stencoder": "pretraining:PretrainingTask",
    "order": "order:OrderTask",
    "action": "action:ActionTask",
    "pose": "pose:PoseTask",
}
_ENCODER_TASK_CLASSES = {
    ("hbseg", "joint-transformer"): "person_tasks:JointPartTask",
    ("pose", "joint-transformer"): "person_tasks:JointPoseTask",
}
"""The encoders that replace their task's loss and predictions."""
TASK_NAMES = tuple(_TASK_CLASSES)


def get_task_class(name: str, encoder: str = "") -> type[Task]:
    """Import a task's class.

    Args:
        name: One of `TASK_NAMES`.
        encoder: The encoder, if it is known. Without it, the class gives the task's presets.

    Returns:
        The subclass of `Task`.

    Raises:
        LidarsynthError: There is no such task.
    """
    if name not in _TASK_CLASSES:
        raise LidarsynthError(f"There is no task {name}. {format_suggestions(name, TASK_NAMES)}")
    class_path = _ENCODER_TASK_CLASSES.get((name, encoder), _TASK_CLASSES[name])
    task_class: type[Task] = resolve_name(f"{__name__}.{class_path}")
    return task_class
