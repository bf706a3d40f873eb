"""Loading the models of a prediction, in the order in which they must run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from lidarsynth.errors import LidarsynthError
from lidarsynth.workflows.model_cache import ModelName, load_cached_model

if TYPE_CHECKING:
    from lidarsynth.models.weights import Model


def load_model_chain(
    names: Iterable[ModelName], *, input_name: object, fields: tuple[str, ...], device: str
) -> list[Model]:
    """Load models, with the shipped ones that predict the inputs of a clip model.

    Args:
        names: Run directories, or the names of shipped weights.
        input_name: Names the input in messages.
        fields: The fields that the input has.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        The point models, followed by the clip models.

    Raises:
        LidarsynthError: A model cannot be loaded, reads whole sweeps or a field that no model
            predicts, or has the task of another.
    """
    models = [load_cached_model(name, device) for name in names]
    from lidarsynth.models.cache import get_labelling_models
    from lidarsynth.models.inputs import check_fields

    task_names = [model.task.name for model in models]
    for model in models:
        if model.task.reads_scenes:
            raise LidarsynthError(f"{model.name} finds people in whole sweeps. Use --detect.")
        if task_names.count(model.task.name) > 1:
            raise LidarsynthError(
                f"Two of the models are {model.task.name}. Give one, and predict again."
            )
    point_models = [model for model in models if not model.task.reads_clips]
    clip_models = [model for model in models if model.task.reads_clips]
    for model in clip_models:
        architecture = model.metadata.architecture
        required_fields = model.task.get_input_fields(architecture)
        check_fields(input_name, fields, type(model.task), required_fields=required_fields)
        for name in get_labelling_models(fields, architecture):
            if name not in task_names:
                point_models.append(load_cached_model(name, device))
                task_names.append(name)
    return point_models + clip_models


def check_single_frame_models(models: list[Model], input_name: object, *, hint: str) -> None:
    """Check that models can label an input that has no consecutive frames.

    Args:
        models: The result of `load_model_chain`.
        input_name: Names the input in the message.
        hint: The remedy in the message.

    Raises:
        LidarsynthError: A model reads several frames at once.
    """
    if multi_frame_models := [model for model in models if model.task.frames > 1]:
        raise LidarsynthError(
            f"{input_name} has only single frames, and {multi_frame_models[-1].name} needs "
            f"consecutive frames. {hint}"
        )


def check_absolute_joints(model: Model) -> None:
    """Raise `LidarsynthError` if `model` predicts joints that do not lie among the points."""
    if model.task.name == "pose" and model.metadata.labels.root_relative:
        raise LidarsynthError(
            f"{model.name} was trained on root-relative joints, so it cannot locate them in a "
            "cloud. Use another run, or `lidarsynth predict` for its root-relative joints."
        )
