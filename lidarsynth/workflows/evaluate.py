"""The `eval` workflow."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidarsynth.errors import LidarsynthError
from lidarsynth.workflows.model_cache import ModelName, load_cached_model
from lidarsynth.workflows.predict_models import (
    check_absolute_joints,
    check_single_frame_models,
    load_model_chain,
)

if TYPE_CHECKING:
    from lidarsynth.models.weights import Model


def evaluate(
    model: ModelName,
    data: str | Path | Iterable[str | Path],
    *,
    split: str | None = None,
    where: Mapping[str, Any] | None = None,
    fraction: float = 1.0,
    protocol: str | None = None,
    single_frames: bool = False,
    up: str = "z",
    unit: str = "m",
    plot: str | Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> dict[str, Any]:
    """Score a model against a dataset's true labels, or against a file's keypoints.

    Args:
        model: A run directory, or the name of shipped weights, such as "hbseg" or "pose".
        data: One dataset's directory, or several; or one .npz file of clouds with keypoints.
        split: train, val, test or all. By default the test split; with none, the validation split.
            Sequences that overlap the model's training data are excluded from test and val.
        where: Values that a sequence must have, such as `{"sensor": ["os1-64", "vlp-16"]}`.
            In an .npz file it selects clouds, and `{"error<": 0.1}` is an inclusive bound.
        fraction: The fraction of the sequences to score.
        protocol: One of the dataset's standard splits. By default, the one used in training.
        single_frames: Predict each frame by itself, instead of using its sequence.
        up: An .npz file's axis that points up: z, y, x, -z, -y or -x.
        unit: An .npz file's unit of length: m, cm, mm, ft or in.
        plot: A PNG file for the confusion matrix of an action model.
        device: auto, cpu, cuda or cuda:N.
        progress: Show a progress bar on stderr.

    Returns:
        The object that `eval --json` prints.

    Raises:
        LidarsynthError: The data has no true labels for the model, no selected sequence is held
            out, or an option does not apply to the model or the data.
    """
    trained_model = load_cached_model(model, device)
    task = trained_model.task
    if plot and not task.has_score_plot:
        raise LidarsynthError(
            f"{trained_model.name} is {task.name}, which has no --plot. Omit --plot."
        )
    if single_frames and (task.frames > 1 or task.reads_clips):
        raise LidarsynthError(
            f"{trained_model.name} needs consecutive frames. Omit --single-frames."
        )
    paths = [data] if isinstance(data, str | PathLike) else list(data)
    files = [Path(path) for path in paths if Path(path).suffix.lower() == ".npz"]
    if files:
        if len(paths) > 1 or (split or "all").lower() != "all" or protocol or fraction != 1:
            raise LidarsynthError(
                f"{files[0]} is scored whole, or by --where. Omit other --data, --split, "
                "--protocol and --fraction."
            )
        scores = _evaluate_keypoint_file(
            trained_model,
            files[0],
            where=where or {},
            single_frames=single_frames,
            up=up,
            unit=unit,
            device=device,
        )
    else:
        if (up, unit) != ("z", "m"):
            raise LidarsynthError(
                f"{paths[0]} is a dataset, in metres with z up. Omit --up and --unit."
            )
        scores = _evaluate_datasets(
            trained_model,
            paths,
            split=split,
            where=where or {},
            fraction=fraction,
            protocol=protocol,
            single_frames=single_frames,
            progress=progress,
        )
    if plot:
        task.plot_scores(scores, Path(plot))
    return {
        "task": task.name,
        "model": trained_model.name,
        "unit": task.unit,
        "single_frames": single_frames,
        **scores,
    }


def _evaluate_datasets(
    model: Model,
    paths: list[str | Path],
    *,
    split: str | None,
    where: Mapping[str, Any],
    fraction: float,
    protocol: str | None,
    single_frames: bool,
    progress: bool,
) -> dict[str, Any]:
    from tqdm import tqdm

    from lidarsynth.models.evaluation import evaluate_network, split_into_frames
    from lidarsynth.models.held_out import select_scored_split
    from lidarsynth.models.inputs import (
        choose_true_fields,
        filter_by_length,
        has_root_relative_joints,
        open_evaluation_datasets,
    )
    from lidarsynth.models.keypoint_scores import (
        check_keypoint_model,
        predict_labelled_frames,
        score_keypoints,
    )
    from lidarsynth.shards.selection import sample_fraction

    task = model.task
    true_fields = choose_true_fields(paths, task)
    datasets, path = open_evaluation_datasets(
        paths, model, true_fields=true_fields, progress=progress
    )
    scored_split = select_scored_split(
        model, datasets, path=path, split=split, where=where, protocol=protocol
    )
    usable_entries = filter_by_length(
        scored_split.entries, type(task), task.architecture, path=path
    )
    entries = sample_fraction(usable_entries, fraction, seed=0)
    progress_bar = tqdm(entries, unit="sequence", disable=not progress, delay=1)
    sequences = (entry.read_sequence() for entry in progress_bar)
    if task.name == "hbseg" and "points/part" not in true_fields:
        check_keypoint_model(model, path)
        scores = score_keypoints(
            model, predict_labelled_frames([model], sequences, single_frames=single_frames)
        )
        scores["left_out"] = sum(entry.frame_count for entry in entries) - scores["scored"]
    else:
        scores = evaluate_network(
            task, model.network, split_into_frames(sequences) if single_frames else sequences
        )
    if any(map(has_root_relative_joints, datasets)):
        scores = _drop_limb_errors(scores)
    return {
        "split": scored_split.name,
        **scored_split.describe_overlap(entries),
        **scores,
        "too_short": len(scored_split.entries) - len(usable_entries),
    }


def _drop_limb_errors(scores: dict[str, Any]) -> dict[str, Any]:
    """Remove the limb errors at every level. They need true joints that lie among the points."""
    return {
        name: _drop_limb_errors(value) if isinstance(value, dict) else value
        for name, value in scores.items()
        if name not in ("limb_error_mm", "limb_error_by_joint_mm")
    }


def _evaluate_keypoint_file(
    model: Model,
    path: Path,
    *,
    where: Mapping[str, Any],
    single_frames: bool,
    up: str,
    unit: str,
    device: str,
) -> dict[str, Any]:
    from lidarsynth.models.keypoint_scores import (
        check_keypoint_model,
        predict_labelled_frames,
        score_keypoints,
    )
    from lidarsynth.workflows.evaluate_keypoints import load_keypoint_sequences

    check_keypoint_model(model, path)
    check_absolute_joints(model)
    sequences, selected_count = load_keypoint_sequences(path, where=where, up=up, unit=unit)
    models = load_model_chain([model.path], input_name=path, fields=(), device=device)
    if max(map(len, sequences)) == 1:
        check_single_frame_models(models, path, hint="Add the arrays sequence and time to it.")
    scores = score_keypoints(
        model, predict_labelled_frames(models, sequences, single_frames=single_frames)
    )
    return {
        "split": "all",
        "protocol": None,
        "held_out": True,
        "trained_on": 0,
        "excluded": 0,
        **scores,
        "left_out": selected_count - scores["scored"],
        "too_short": 0,
    }
