"""Tracking as a resumable job, with one shard for each window of sweeps."""

import hashlib

import numpy as np

from lidarsynth.jobs.driver import Job
from lidarsynth.jobs.runner import JobRunner, Plan, compute_digest
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.manifest import log_skipped
from lidarsynth.shards.records import SCENE_FORMAT_VERSION, FieldAttributes
from lidarsynth.tracking.boxes.records import BoxTable
from lidarsynth.tracking.stream import Pipeline, ShardStream

_BYTES_PER_POINT = 39
"""A point's coordinates, intensity and predicted fields."""


class TrackingJob(Job[int]):
    """Writes a pipeline's scenes. The shards depend on each other, so one process writes them all.

    Args:
        runner: The runner for the output directory. Its executor must have one worker.
        pipeline: The input, and the functions that process it.
        models_identity: Text that changes when the weights do.
        field_attributes: The attributes to store on fields.
    """

    def __init__(
        self,
        runner: JobRunner,
        pipeline: Pipeline,
        *,
        models_identity: str,
        field_attributes: FieldAttributes,
    ) -> None:
        super().__init__(runner)
        self._pipeline = pipeline
        self._models_identity = models_identity
        self._field_attributes = field_attributes
        self._stream = ShardStream(pipeline, runner.scratch_directory)

    def prepare_inputs(self) -> str:
        """Return the digest of the recordings, the weights and the user's boxes."""
        identities = [recording.identity for recording in self._pipeline.recordings]
        table = self._pipeline.observer.source
        if isinstance(table, BoxTable):
            arrays = (table.sweep_indices, table.boxes, table.scores, table.ids)
            data = b"".join(array.tobytes() for array in arrays if array is not None)
            identities += [hashlib.sha256(data).hexdigest(), table.coordinates]
        return compute_digest(repr([*identities, self._models_identity]))

    def create_plan(self) -> Plan[int]:
        """Return a plan whose tasks are the indices of the stream's windows."""
        recordings = self._pipeline.recordings
        point_count = sum(len(recording) * recording.max_point_count for recording in recordings)
        return Plan(
            tasks=range(len(self._stream.windows)),
            create_content=self._stream.create_content,
            unit_counts=[len(window.sweeps) for window in self._stream.windows],
            unit="sweep",
            estimated_bytes=_BYTES_PER_POINT * point_count,
            part_names=self._pipeline.part_names,
            field_attributes=self._field_attributes,
            format_version=SCENE_FORMAT_VERSION,
            skipped=[],
            notes=self._list_notes(),
        )

    def clean_up(self) -> None:
        """Stop the stream's threads."""
        self._stream.close()

    def on_finish(self, dataset: Dataset) -> None:
        """Log the unreadable sweeps."""
        if dataset.manifest:
            log_skipped(dataset.manifest.skipped)

    def _list_notes(self) -> list[str]:
        observer = self._pipeline.observer
        notes = []
        for recording, frame in zip(self._pipeline.recordings, observer.scene_frames, strict=True):
            notes += recording.notes
            if frame[2, 2] < 1:
                notes.append(
                    f"{recording.source} is tilted by {np.degrees(np.arccos(frame[2, 2])):.0f} "
                    "degrees, so the output is levelled. frames/sensor_pose has the rotation."
                )
        return notes + (observer.source.notes if isinstance(observer.source, BoxTable) else [])
