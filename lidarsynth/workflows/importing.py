"""`import_dataset`, `import_clouds` and `import_recording`, which convert real data to shards."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidarsynth.importers.registry import check_importer_kind, load_importer
from lidarsynth.jobs.executor import TaskExecutor

if TYPE_CHECKING:
    from lidarsynth.shards.dataset import Dataset


def import_dataset(
    kind: str,
    path: str | Path,
    out: str | Path,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    task: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Dataset:
    """Convert a published dataset to shards, or resume an interrupted import.

    Args:
        kind: "msr" (MSRAction3D), "hucenlife", "lipd" or "lidarhuman26m".
        path: The unpacked download, or any directory above it.
        out: The output directory.
        workers: The number of processes.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        task: "I/N", to write only the shards of task I of N. See docs/clusters.md.
        progress: Show a progress bar on stderr.
        **settings: Any of that kind's settings in docs/datasets.md, such as `points=2048`.

    Returns:
        The dataset. With `task`, it may be incomplete.

    Raises:
        LidarsynthError: A setting is invalid, no input is usable, or `out` holds another dataset.
    """
    check_importer_kind(kind)
    command = f"import {kind}"
    root = Path(path)
    # The workers start first, to import their libraries while this process does.
    with TaskExecutor(
        workers, partial(load_importer, kind), scheduler=scheduler, task=task
    ) as executor:
        from lidarsynth.config.validation import validate_settings
        from lidarsynth.jobs.conversion import run_conversion

        importer = load_importer(kind)
        validated = validate_settings(importer.settings_class, settings, command)
        stored_settings = {
            "dataset": kind,
            "path": str(root.resolve()),
            **validated.model_dump(mode="json"),
        }
        conversion = importer.create_conversion(root, validated)
        return run_conversion(
            conversion,
            Path(out),
            command=command,
            settings=stored_settings,
            workers=executor,
            progress=progress,
        )


def import_clouds(
    path: str | Path,
    out: str | Path,
    *,
    sequence: bool = False,
    rate: float = 10.0,
    up: str = "z",
    unit: str = "m",
    bin_columns: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    task: str | None = None,
    progress: bool = False,
) -> Dataset:
    """Convert point-cloud files, one person a file, to a dataset. Rows keep their order.

    Args:
        path: A file or a directory of PLY, PCD, LAS, KITTI bin, npy, npz or xyz text.
        out: The output directory.
        sequence: Each directory's files are one person's frames, rather than unrelated people.
        rate: Frames a second in a sequence, unless the file names hold timestamps.
        up: The files' axis that points up: z, y, x, -z, -y or -x.
        unit: The files' unit of length: m, cm, mm, ft or in. A unit that a file declares is used
            without this argument.
        bin_columns: The float32 values in a row of a .bin file. By default it is inferred.
        workers: The number of processes.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        task: "I/N", to write only the shards of task I of N. See docs/clusters.md.
        progress: Show a progress bar on stderr.

    Returns:
        The dataset. With `task`, it may be incomplete.

    Raises:
        LidarsynthError: An option is invalid, no file is usable, or `out` holds another dataset.
    """
    import_readers = partial(_import_module, "lidarsynth.importers.clouds.conversion")
    with TaskExecutor(workers, import_readers, scheduler=scheduler, task=task) as executor:
        from lidarsynth.config.validation import validate_settings
        from lidarsynth.importers.clouds.conversion import CloudOptions, create_cloud_conversion
        from lidarsynth.jobs.conversion import run_conversion

        overrides = {
            "sequence": sequence,
            "rate": rate,
            "up": up,
            "unit": unit,
            "bin_columns": bin_columns,
        }
        options = validate_settings(CloudOptions, overrides, "import clouds")
        conversion = create_cloud_conversion(Path(path), options)
        return run_conversion(
            conversion,
            Path(out),
            command="import clouds",
            settings=options.model_dump(),
            workers=executor,
            progress=progress,
        )


def import_recording(
    path: str | Path,
    out: str | Path,
    *,
    topic: str | None = None,
    rate: float | None = None,
    up: str | None = None,
    unit: str = "m",
    bin_columns: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    task: str | None = None,
    progress: bool = False,
) -> Dataset:
    """Convert a recording to a dataset of whole sweeps, or resume an interrupted import.

    Args:
        path: A ROS 1 or ROS 2 bag, an MCAP file, a Velodyne capture, a directory of sweeps or one
            sweep's file; or a directory of several recordings.
        out: The output directory.
        topic: The topic of a bag, or the ADDRESS:PORT of a capture, that has several.
        rate: Sweeps a second, for a recording without timestamps. By default, 10.
        up: The points' axis that points up: z, y, x, -z, -y or -x. By default it is z, unless the
            poses or an optical frame's name give another.
        unit: The points' unit of length: m, cm, mm, ft or in.
        bin_columns: The float32 values in a row of a .bin file. By default it is inferred.
        workers: The number of processes.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        task: "I/N", to write only the shards of task I of N. See docs/clusters.md.
        progress: Show a progress bar on stderr.

    Returns:
        A scene dataset without labels. With `task`, it may be incomplete.

    Raises:
        LidarsynthError: An option is invalid, no sweep is readable, or `out` holds another dataset.
    """
    import_readers = partial(_import_module, "lidarsynth.importers.recordings.opening")
    with TaskExecutor(workers, import_readers, scheduler=scheduler, task=task) as executor:
        from lidarsynth.importers.recordings.conversion import create_recording_conversion
        from lidarsynth.importers.recordings.opening import open_recordings
        from lidarsynth.jobs.conversion import run_conversion

        options = {"rate": rate, "up": up, "unit": unit, "bin_columns": bin_columns}
        recordings = open_recordings(path, topic, **options)
        return run_conversion(
            create_recording_conversion(recordings),
            Path(out),
            command="import recording",
            settings={"path": str(Path(path).resolve()), "topic": topic, **options},
            workers=executor,
            progress=progress,
        )


def _import_module(name: str) -> None:
    import_module(name)
