"""Resolving training settings from the encoder, preset, dataset, `--init` run, recipe and flags."""

from functools import cache, reduce
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from lidarsynth.config.resolve import merge_settings, read_yaml, resolve_paths
from lidarsynth.config.validation import validate_settings
from lidarsynth.errors import InvalidFileError, LidarsynthError, format_suggestions
from lidarsynth.importers.msr import is_msr
from lidarsynth.io.paths import expand_user
from lidarsynth.models.encoders import JOINT_TRANSFORMER, SettingsLayer
from lidarsynth.models.settings import BUDGETS, Architecture, Size, TrainSettings
from lidarsynth.models.tasks.base import Task
from lidarsynth.models.weights import SHIPPED_DIRECTORY, Model, find_model, load_model
from lidarsynth.shards.dataset import Dataset, is_dataset

_HEAD_SIZE_FIELDS = {"refinements", "global_points", "decoder_depth", "head_width", "context_width"}
_ENCODER_SIZE_FIELDS = set(Size.model_fields) - _HEAD_SIZE_FIELDS
_ENCODER_FIELDS: dict[str, Any] = {
    "encoder": True,
    "points": True,
    "turn": True,
    "part_patches": True,
    "labels": True,
    "relative_edges": True,
    "outline": True,
    "size": _ENCODER_SIZE_FIELDS,
}
"""The settings that a run inherits from an `--init` run of another task."""


def resolve_train_settings(
    task_class: type[Task], preset: str | None, config: str | Path | None, overrides: SettingsLayer
) -> TrainSettings:
    """Merge the layers of training settings.

    From lowest to highest priority: the encoder's defaults, the preset, the preset's overrides for
    the encoder, the dataset's shipped recipe, the `init` run's architecture, `config`, `overrides`.

    Args:
        task_class: The task to train.
        preset: A preset's name. None is the one that `config` names, or else `cpu`.
        config: A YAML recipe.
        overrides: Settings from flags or keyword arguments.

    Returns:
        The validated settings.

    Raises:
        LidarsynthError: A setting is invalid, or conflicts with the `init` run.
    """
    recipe = _read_recipe(Path(config), task_class) if config is not None else {}
    recipe_preset = recipe.pop("preset", "cpu")
    preset = str(preset or recipe_preset).lower()
    if preset not in task_class.presets:
        raise LidarsynthError(
            f"There is no preset {preset}. {format_suggestions(preset, task_class.presets)}"
        )
    # Either source of data replaces both of the recipe's.
    if overrides.get("data") or overrides.get("fresh"):
        overrides = {"data": (), "fresh": None} | overrides
    user_settings = _merge_layer(recipe, overrides)
    if not user_settings.get("data") and user_settings.get("fresh") in (None, False):
        user_settings["data"] = task_class.default_data

    init_model = None
    inherited_settings: SettingsLayer = {}
    if user_settings.get("init"):
        init_model = _load_init_model(user_settings["init"], task_class)
        inherits_all = init_model.task.name == task_class.name or not init_model.task.reads_clips
        fields = None if inherits_all else _ENCODER_FIELDS
        inherited_settings = init_model.metadata.architecture.model_dump(include=fields)
        if task_class.name == "pose" and _has_part_backbone(init_model.metadata.architecture):
            inherited_settings["encoder"] = JOINT_TRANSFORMER.name
        path = init_model.path
        is_shipped = path.parent == SHIPPED_DIRECTORY
        user_settings["init"] = path.stem if is_shipped else str(path.absolute())

    preset_settings = task_class.presets[preset]
    encoder = str((preset_settings | inherited_settings | user_settings)["encoder"]).lower()
    layers = (
        task_class.get_encoder(encoder).defaults,
        preset_settings,
        task_class.preset_overrides.get((preset, encoder), {}),
        _get_msr_settings(
            user_settings.get("data"), task_name=task_class.name, preset=preset, encoder=encoder
        ),
        inherited_settings,
        user_settings | {"task": task_class.name, "encoder": encoder},
    )
    settings = validate_settings(TrainSettings, reduce(_merge_layer, layers), config or "Settings")
    task_class.check_architecture(settings)
    if init_model and not _has_same_encoder(settings, init_model.metadata.architecture):
        raise LidarsynthError(
            f"{init_model.name} has another encoder or size. Omit those settings, or omit --init."
        )
    return settings


def _get_msr_settings(data: Any, *, task_name: str, preset: str, encoder: str) -> SettingsLayer:
    """Return the settings of recipes/msr.yaml that apply to the unvalidated `data` setting."""
    paths = data if isinstance(data, list | tuple) else [data]
    recipe = _read_msr_recipes().get(task_name)
    if recipe is None or (recipe["single_dataset"] and len(paths) != 1):
        return {}
    settings = recipe.get("common", {}) | recipe["presets"].get(preset, {}).get(encoder, {})
    return settings if settings and any(map(_is_msr_dataset, paths)) else {}


@cache
def _read_msr_recipes() -> dict[str, Any]:
    text = files("lidarsynth.models").joinpath("recipes/msr.yaml").read_text(encoding="utf-8")
    return dict(yaml.safe_load(text)["tasks"])


def _is_msr_dataset(path: Any) -> bool:
    if not isinstance(path, str | PathLike) or not is_dataset(Path(path)):
        return False
    return is_msr(Dataset(Path(path)).shards[0].infos[0])


def _load_init_model(name: str, task_class: type[Task]) -> Model:
    model = load_model(find_model(name))
    shares_encoder = model.task.reads_clips and task_class.reads_clips
    if JOINT_TRANSFORMER.name in task_class.encoders:
        shares_encoder |= _has_part_backbone(model.metadata.architecture)
    if model.task.name != task_class.name and not shares_encoder:
        raise LidarsynthError(
            f"{model.name} is {model.task.name}, so {task_class.name} cannot start from it. "
            "Change --init."
        )
    return model


def _has_part_backbone(architecture: Architecture) -> bool:
    """Test for the part transformer, or the joint transformer, which contains it."""
    is_part_transformer = (architecture.task, architecture.encoder) == ("hbseg", "transformer")
    return is_part_transformer or architecture.encoder == JOINT_TRANSFORMER.name


def _has_same_encoder(first: Architecture, second: Architecture) -> bool:
    shares_backbone = _has_part_backbone(first) and _has_part_backbone(second)
    first_size, second_size = (
        architecture.size.model_dump(include=_ENCODER_SIZE_FIELDS)
        for architecture in (first, second)
    )
    return (shares_backbone or first.encoder == second.encoder) and first_size == second_size


def _merge_layer(base: SettingsLayer, overrides: SettingsLayer) -> SettingsLayer:
    """Merge like `merge_settings`, except that a budget replaces a budget of any other unit."""
    if any(overrides.get(name) is not None for name in BUDGETS):
        base = {name: value for name, value in base.items() if name not in BUDGETS}
    return merge_settings(base, overrides)


def _read_recipe(path: Path, task_class: type[Task]) -> SettingsLayer:
    """Read a YAML recipe, resolving its paths against its directory."""
    directory = path.absolute().parent
    recipe = resolve_paths(read_yaml(path), directory)
    task_name = str(recipe.get("task", task_class.name)).lower()
    if task_name != task_class.name:
        raise InvalidFileError(
            path, f"is a recipe for {task_name}. Run `lidarsynth train {task_name}`."
        )
    init = recipe.get("init")
    if isinstance(init, str) and not (SHIPPED_DIRECTORY / f"{init}.safetensors").exists():
        recipe["init"] = str(directory / expand_user(init))
    return recipe
