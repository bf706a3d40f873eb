"""`predict` with `detect` or `boxes`: a recording in, tracked people out."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidarsynth.errors import LidarsynthError
from lidarsynth.extras import import_extra
from lidarsynth.importers.recordings.datasets import describe_recordings
from lidarsynth.importers.recordings.opening import open_recordings
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.io.checks import compute_file_checksum
from lidarsynth.jobs.driver import run_job
from lidarsynth.jobs.executor import TaskExecutor, count_available_cores
from lidarsynth.jobs.runner import JobRunner
from lidarsynth.models.detection.records import DEFAULT_MIN_SCORE
from lidarsynth.shards.dataset import Dataset, is_dataset
from lidarsynth.shards.records import FieldAttributes
from lidarsynth.tracking.boxes.reading import read_boxes
from lidarsynth.tracking.job import TrackingJob
from lidarsynth.tracking.observing import Observer, check_boxes_hold_points, estimate_scene_frame
from lidarsynth.tracking.stream import Pipeline
from lidarsynth.tracking.tracker import TrackPolicy
from lidarsynth.workflows.detect import PersonDetector
from lidarsynth.workflows.model_cache import ModelName, load_cached_model
from lidarsynth.workflows.predict_models import check_absolute_joints

if TYPE_CHECKING:
    from lidarsynth.models.weights import Model

_PERSON_TASKS = ("hbseg", "hmflow", "pose")
"""In the order in which they run. Each is also the name of shipped weights."""
_WEAK_SCORE_RATIO = 0.2
"""A detection with this fraction of `min_score` can continue a track."""
_MAX_THREADS = 4


def track_people(
    path: Path,
    out: str | Path | None,
    *,
    boxes: str | Path | None,
    calibration: str | Path | None,
    min_score: float | None,
    model_names: Iterable[ModelName],
    reader_options: dict[str, Any],
    device: str,
    progress: bool,
) -> Dataset:
    """Track the people in a recording, and predict their parts, flow and pose; or resume doing so.

    Args:
        path: A recording, a directory of sweeps, one sweep, or a dataset of sweeps.
        out: The new dataset's directory; `data/predicted/<name of path>` by default.
        boxes: The user's detections. Without them, the detector runs.
        calibration: The calibration of KITTI `boxes`.
        min_score: The score of a detection that can start a track; None for the default.
        model_names: Models that replace the shipped weights of their tasks.
        reader_options: The keywords of `open_recordings`.
        device: auto, cpu, cuda or cuda:N.
        progress: Show a progress bar on stderr.

    Returns:
        A dataset of scenes.

    Raises:
        LidarsynthError: An input or a model is unusable, or `out` holds other data.
    """
    min_score = DEFAULT_MIN_SCORE if min_score is None else min_score
    if not 0 <= min_score <= 1:
        raise LidarsynthError(f"min_score is {min_score}. Give a probability from 0 to 1.")
    recordings = open_recordings(path, **reader_options)
    scene_frames = [estimate_scene_frame(recording) for recording in recordings]
    if boxes is None:
        models = _load_models(model_names, device, needs_detector=True)
        detector = PersonDetector(models["detector"].path, device)
        detect_fn = partial(detector.detect_people, min_score=_WEAK_SCORE_RATIO * min_score)
        observer = Observer(detect_fn, scene_frames)
    else:
        calibration_path = None if calibration is None else Path(calibration)
        table = read_boxes(Path(boxes), recordings, calibration_path, is_dataset=is_dataset(path))
        observer = Observer(table, scene_frames)
        check_boxes_hold_points(Path(boxes), observer, recordings)
        models = _load_models(model_names, device, needs_detector=False)

    from lidarsynth.models.hardware import divide_threads
    from lidarsynth.models.prediction import apply_models

    pipeline = Pipeline(
        recordings=recordings,
        observer=observer,
        policy=TrackPolicy(min_score=min_score, keeps_isolated_detections=boxes is not None),
        predict_people=partial(apply_models, [models[name] for name in _PERSON_TASKS]),
        part_names=models["hbseg"].metadata.labels.part_names,
        thread_count=min(count_available_cores(), _MAX_THREADS),
    )
    absolute_path = path.resolve()
    settings = {
        "input": str(absolute_path),
        "boxes": None if boxes is None else str(Path(boxes).resolve()),
        "models": [model.name for model in models.values()],
        "min_score": min_score,
    }
    input_name = absolute_path.name if absolute_path.is_dir() else absolute_path.stem
    runner = JobRunner(
        Path(out or Path("data/predicted", input_name)),
        command="predict",
        settings=settings | reader_options,
        executor=TaskExecutor(),
        path_settings=("input", "boxes"),
    )
    job = TrackingJob(
        runner,
        pipeline,
        models_identity=repr([compute_file_checksum(model.path) for model in models.values()]),
        field_attributes=_describe_fields(models, recordings),
    )
    with divide_threads(pipeline.thread_count):
        return run_job(job, progress=progress)


def _load_models(
    model_names: Iterable[ModelName], device: str, needs_detector: bool
) -> dict[str, Model]:
    """Return one model for each task, by task name: the user's, or else the shipped weights."""
    import_extra("torch", "train")
    import_extra("safetensors", "train")
    from lidarsynth.models.weights import SHIPPED_DIRECTORY

    task_names = ("detector", *_PERSON_TASKS) if needs_detector else _PERSON_TASKS
    models: dict[str, Model] = {}
    for name in model_names:
        model = load_cached_model(name, device)
        if model.task.name not in task_names:
            raise LidarsynthError(
                f"{model.name} is {model.task.name}, but this command runs only "
                f"{', '.join(task_names)}. Leave it out. For actions, run `lidarsynth crop` on the "
                "output, and `lidarsynth predict` on the crops."
            )
        if models.setdefault(model.task.name, model) is not model:
            raise LidarsynthError(
                f"Two of the models are {model.task.name}. Give one, and predict again."
            )
    # By path, because a run in the working directory may have the same name.
    models = {
        name: models.get(name)
        or load_cached_model(SHIPPED_DIRECTORY / f"{name}.safetensors", device)
        for name in task_names
    }
    check_absolute_joints(models["pose"])
    return models


def _describe_fields(models: dict[str, Model], recordings: list[Recording]) -> FieldAttributes:
    """Mark each predicted field with its model's name."""
    detector_name = models["detector"].name if "detector" in models else "--boxes"
    fields_by_name = [
        (detector_name, ("instances/id", "instances/box", "points/instance", "points/semantic")),
        (models["hbseg"].name, ("points/part",)),
        (models["hmflow"].name, ("points/flow",)),
        (models["pose"].name, [f"instances/{key}" for key in ("joints", "pose", "trans", "betas")]),
    ]
    attributes: FieldAttributes = {
        field: {"predicted_by": name} for name, fields in fields_by_name for field in fields
    }
    return attributes | describe_recordings(recordings)
