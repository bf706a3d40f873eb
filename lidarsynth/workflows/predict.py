"""The `predict` workflow, for files and datasets."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidarsynth.config.validation import validate_settings
from lidarsynth.errors import LidarsynthError
from lidarsynth.importers.clouds.conversion import CloudOptions, create_cloud_conversion
from lidarsynth.jobs.conversion import Conversion, create_copy_conversion, run_conversion
from lidarsynth.jobs.executor import TaskExecutor
from lidarsynth.shards.dataset import Dataset, is_dataset
from lidarsynth.workflows.model_cache import ModelName
from lidarsynth.workflows.predict_models import check_single_frame_models, load_model_chain

if TYPE_CHECKING:
    from collections.abc import Iterable


def predict(
    path: str | Path,
    out: str | Path | None = None,
    *,
    model: ModelName | Iterable[ModelName] = (),
    detect: bool = False,
    boxes: str | Path | None = None,
    calibration: str | Path | None = None,
    topic: str | None = None,
    min_score: float | None = None,
    sequence: bool = False,
    rate: float = 10.0,
    up: str = "z",
    unit: str = "m",
    bin_columns: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    task: str | None = None,
    progress: bool = False,
) -> Dataset:
    """Write a new dataset with the input's points and predicted labels. The input is not changed.

    Args:
        path: A dataset, or a file or directory of point clouds, one person a file. With `detect`
            or `boxes`, whole sweeps: a recording, a directory, one file or a dataset.
        out: The new dataset's directory; `data/predicted/<name of path>` by default.
        model: Run directories, or "hbseg", "hmflow" and "pose" for the shipped weights. By default
            parts are predicted, and flow too where there are sequences.
        detect: Find and track the people in whole sweeps, and write scenes with their parts, flow
            and pose. A `model` then replaces the shipped weights of its task. See docs/tracking.md.
        boxes: The same from these detections: a CSV file, or KITTI labels.
        calibration: The calibration of KITTI `boxes`, if it is not beside them.
        topic: The recording's point cloud topic, if it has several.
        min_score: The score of a detection that can start a track; 0.5 by default.
        sequence: Each directory's files are one person's frames. This and the next four arguments
            are only for point-cloud files.
        rate: Frames a second in a sequence of files, unless their names hold timestamps.
        up: The files' axis that points up: z, y, x, -z, -y or -x.
        unit: The files' unit of length: m, cm, mm, ft or in.
        bin_columns: The float32 values in a row of a .bin file. By default it is inferred.
        device: auto, cpu, cuda or cuda:N.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        task: "I/N", to write only the shards of task I of N. See docs/clusters.md.
        progress: Show a progress bar on stderr.

    Returns:
        The new dataset. With `task`, it may be incomplete.

    Raises:
        LidarsynthError: No input is usable, a model cannot be loaded, or `out` holds other data.
    """
    path = Path(path)
    cloud_options = {
        "sequence": sequence,
        "rate": rate,
        "up": up,
        "unit": unit,
        "bin_columns": bin_columns,
    }
    options = validate_settings(CloudOptions, cloud_options, "predict")
    names = [model] if isinstance(model, str | PathLike) else list(model)
    if calibration is not None and boxes is None:
        raise LidarsynthError("--calibration describes KITTI labels. Give them with --boxes.")
    if detect or boxes is not None:
        from lidarsynth.workflows.track import track_people

        if scheduler or task:
            raise LidarsynthError(
                "Tracking reads sweeps in order, in one process. Leave out --scheduler and --task."
            )
        # The readers choose what the user left at its default.
        reader_options = options.model_dump(exclude={"sequence"}, exclude_defaults=True)
        return track_people(
            path,
            out,
            boxes=boxes,
            calibration=calibration,
            min_score=min_score,
            model_names=names,
            reader_options=reader_options | {"topic": topic},
            device=device,
            progress=progress,
        )
    if topic is not None or min_score is not None:
        raise LidarsynthError("--topic and --min-score are for whole sweeps. Add --detect.")
    conversion, fields, has_frame_pairs = _plan_input(path, options)
    if not names:
        names = ["hbseg", "hmflow"] if has_frame_pairs else ["hbseg"]
    models = load_model_chain(names, input_name=path, fields=fields, device=device)
    if not has_frame_pairs:
        check_single_frame_models(
            models, path, hint="If the files are one person's frames, add --sequence."
        )
    from lidarsynth.models.prediction import add_predictions

    absolute_path = path.resolve()
    model_names = [loaded_model.name for loaded_model in models]
    settings = {"input": str(absolute_path), "models": model_names} | cloud_options
    input_name = absolute_path.name if absolute_path.is_dir() else absolute_path.stem
    output_directory = Path(out or Path("data/predicted", input_name))
    labelled_conversion = add_predictions(models, conversion)
    with TaskExecutor(scheduler=scheduler, task=task) as executor:
        return run_conversion(
            labelled_conversion,
            output_directory,
            command="predict",
            settings=settings,
            workers=executor,
            progress=progress,
        )


def _plan_input(path: Path, options: CloudOptions) -> tuple[Conversion[Any], tuple[str, ...], bool]:
    """Return the input's conversion, its fields, and whether a sequence has several frames."""
    if not is_dataset(path):
        conversion = create_cloud_conversion(path, options)
        return conversion, (), any(len(recording.files) > 1 for recording in conversion.items)
    if options != CloudOptions():
        raise LidarsynthError(
            f"{path} is a dataset, which is in metres with z up and knows its sequences. "
            "Leave out --sequence, --rate, --up, --unit and --bin-columns."
        )
    dataset = Dataset(path)
    if dataset.is_scene:
        raise LidarsynthError(
            f"{path} holds scenes, but predict needs one person in each sequence. Add --detect to "
            f"find the people, or run `lidarsynth crop {path} --out DIR`, and use DIR."
        )
    dataset.require_single_person("predict")
    return create_copy_conversion(dataset), dataset.fields, max(dataset.lengths) > 1
