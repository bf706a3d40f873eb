"""Scan moving human bodies with a simulated LiDAR. docs/python.md is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from lidarsynth.body.parts import PART_NAMES as PART_NAMES
    from lidarsynth.body.skeleton import JOINT_NAMES as JOINT_NAMES
    from lidarsynth.errors import LidarsynthError as LidarsynthError
    from lidarsynth.importers.recordings.opening import open_recording as open_recording
    from lidarsynth.models.data.datasets import ClipDataset as ClipDataset
    from lidarsynth.models.data.datasets import FrameDataset as FrameDataset
    from lidarsynth.models.data.datasets import PairDataset as PairDataset
    from lidarsynth.models.data.sweeps import SweepDataset as SweepDataset
    from lidarsynth.rgbd.api import back_project as back_project
    from lidarsynth.rgbd.api import colour_points as colour_points
    from lidarsynth.rgbd.api import fit_registration as fit_registration
    from lidarsynth.rgbd.camera import KINECT_V2 as KINECT_V2
    from lidarsynth.rgbd.camera import Intrinsics as Intrinsics
    from lidarsynth.sensor.registry import list_sensors as list_sensors
    from lidarsynth.sensor.registry import load_sensor as load_sensor
    from lidarsynth.shards.dataset import Dataset as Dataset
    from lidarsynth.workflows.crop import crop as crop
    from lidarsynth.workflows.detect import detect_people as detect_people
    from lidarsynth.workflows.evaluate import evaluate as evaluate
    from lidarsynth.workflows.export import export as export
    from lidarsynth.workflows.importing import import_clouds as import_clouds
    from lidarsynth.workflows.importing import import_dataset as import_dataset
    from lidarsynth.workflows.importing import import_recording as import_recording
    from lidarsynth.workflows.inspect import inspect as inspect
    from lidarsynth.workflows.online import fresh_dataset as fresh_dataset
    from lidarsynth.workflows.predict import predict as predict
    from lidarsynth.workflows.predict_arrays import predict_flow as predict_flow
    from lidarsynth.workflows.predict_arrays import predict_parts as predict_parts
    from lidarsynth.workflows.predict_arrays import predict_parts_and_pose as predict_parts_and_pose
    from lidarsynth.workflows.predict_arrays import predict_pose as predict_pose
    from lidarsynth.workflows.register import register_ntu as register_ntu
    from lidarsynth.workflows.retrieve import retrieve as retrieve
    from lidarsynth.workflows.scan import build_flow as build_flow
    from lidarsynth.workflows.scan import scan_motions as scan_motions
    from lidarsynth.workflows.scan_mesh import load_body as load_body
    from lidarsynth.workflows.scan_mesh import scan_mesh as scan_mesh
    from lidarsynth.workflows.train import train as train
    from lidarsynth.workflows.view import view as view

# The module of each public name. It is imported on first use, so that `--help` and data loaders
# do not import numba.
_HOMES = {
    "ClipDataset": "models.data.datasets",
    "Dataset": "shards.dataset",
    "FrameDataset": "models.data.datasets",
    "Intrinsics": "rgbd.camera",
    "JOINT_NAMES": "body.skeleton",
    "KINECT_V2": "rgbd.camera",
    "LidarsynthError": "errors",
    "PART_NAMES": "body.parts",
    "PairDataset": "models.data.datasets",
    "SweepDataset": "models.data.sweeps",
    "back_project": "rgbd.api",
    "build_flow": "workflows.scan",
    "colour_points": "rgbd.api",
    "crop": "workflows.crop",
    "detect_people": "workflows.detect",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "fit_registration": "rgbd.api",
    "fresh_dataset": "workflows.online",
    "import_clouds": "workflows.importing",
    "import_dataset": "workflows.importing",
    "import_recording": "workflows.importing",
    "inspect": "workflows.inspect",
    "list_sensors": "sensor.registry",
    "load_body": "workflows.scan_mesh",
    "load_sensor": "sensor.registry",
    "open_recording": "importers.recordings.opening",
    "predict": "workflows.predict",
    "predict_flow": "workflows.predict_arrays",
    "predict_parts": "workflows.predict_arrays",
    "predict_parts_and_pose": "workflows.predict_arrays",
    "predict_pose": "workflows.predict_arrays",
    "register_ntu": "workflows.register",
    "retrieve": "workflows.retrieve",
    "scan_mesh": "workflows.scan_mesh",
    "scan_motions": "workflows.scan",
    "train": "workflows.train",
    "view": "workflows.view",
}
__all__ = [name for name, module in _HOMES.items() if not module.startswith("models.")]
"""Excludes the names that need torch, so that `import *` works on a base install."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lidarsynth' has no attribute {name!r}")
    if _HOMES[name].startswith("models."):
        import_module("lidarsynth.extras").import_extra("torch", "train")
    return getattr(import_module(f"lidarsynth.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
