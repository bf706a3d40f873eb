"""Reading a body-model file, and selecting one from a directory of downloads."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lidarsynth.body.model import BodyModel
from lidarsynth.body.packed import ArchiveMember, has_model_suffix, identify_archive
from lidarsynth.body.parts import FAMILY_BY_JOINT_COUNT, Family
from lidarsynth.body.skeleton import PARENTS, SHARED_JOINT_COUNT
from lidarsynth.errors import InvalidFileError, LidarsynthError
from lidarsynth.io.archives import is_already_extracted, is_archive
from lidarsynth.io.checks import wrap_read_errors
from lidarsynth.io.npz import is_npz, read_npz
from lidarsynth.io.paths import walk_files
from lidarsynth.io.safe_pickle import read_pickle

BUILTIN_PATH = Path(__file__).with_name("builtin.npz")
_ARRAY_KEYS = (
    "v_template",
    "shapedirs",
    "posedirs",
    "J_regressor",
    "weights",
    "kintree_table",
    "f",
)
_DOWNLOAD_HINT = (
    "Download SMPL+H for AMASS (smplh.tar.xz) from https://mano.is.tue.mpg.de, SMPL from "
    "https://smpl.is.tue.mpg.de or SMPL-X from https://smpl-x.is.tue.mpg.de, put it in a "
    "directory such as assets/body_models and pass that directory; or omit --body-model to use "
    "the built-in body."
)
_MODEL_ARCHIVE_PATTERN = re.compile("smpl|mano|model|body", re.IGNORECASE)


def read_model(path: Path) -> BodyModel:
    """Read a body model.

    Args:
        path: An npz or pkl file of SMPL, SMPL+H or SMPL-X.

    Returns:
        The model.

    Raises:
        InvalidFileError: The file is damaged, lacks an array or has another skeleton.
    """
    # The built-in body has no correctives, and its zeros need not be read or multiplied.
    keys = list(_ARRAY_KEYS)
    if path == BUILTIN_PATH:
        keys.remove("posedirs")
    arrays = _read_arrays(path, keys)
    family = _detect_family(path, arrays)
    _validate_arrays(path, arrays)
    template = arrays["v_template"]
    shapedirs = arrays["shapedirs"]
    shapedirs = shapedirs[:, :, : _count_betas(family, shapedirs.shape)]
    parents = np.r_[-1, arrays["kintree_table"][0, 1:].astype(np.int64)]
    is_topologically_sorted = ((parents >= 0) & (parents < np.arange(len(parents))))[1:].all()
    if not is_topologically_sorted or tuple(parents[:SHARED_JOINT_COUNT]) != PARENTS:
        raise InvalidFileError(path, f"does not have the SMPL skeleton. {_DOWNLOAD_HINT}")
    return BodyModel(
        template=template,
        shapedirs=shapedirs,
        posedirs=arrays.get("posedirs", np.empty((len(template), 3, 0), np.float32)),
        regressor=arrays["J_regressor"],
        weights=arrays["weights"],
        parents=parents,
        faces=arrays["f"].astype(np.int64),
    )


@dataclass(frozen=True)
class ModelFile:
    """A reference to a body model, valid also on a worker with other package and cache paths."""

    location: Path | ArchiveMember | None
    """None for the built-in body."""
    family: Family
    gender: str | None
    """None if neither the file's name nor its directory's name contains a gender."""
    beta_count: int

    def __str__(self) -> str:
        return str(self.location or BUILTIN_PATH)

    @property
    def path(self) -> Path:
        """The file to read on this machine."""
        return _get_local_path(self.location or BUILTIN_PATH)

    def read(self) -> BodyModel:
        """Read the model.

        Returns:
            The model.

        Raises:
            InvalidFileError: The file is damaged or lacks an array.
        """
        with _report_errors_as(self.location or BUILTIN_PATH):
            return read_model(self.path)

    @property
    def name(self) -> str:
        """The identifier that a shard stores in `sequences/body`."""
        if self.location is None:
            return "builtin"
        return f"{self.family}/{self.gender}" if self.gender else self.family

    def is_compatible(self, family: Family | None, gender: str) -> bool:
        """Test whether a motion's betas are valid for this model.

        Args:
            family: The family that the betas were fitted for.
            gender: The gender that they were fitted for.

        Returns:
            Whether both match. The built-in body matches nothing.
        """
        if self.location is None:
            return False
        return self.family == family and self.gender in (gender, None)


BUILTIN_MODEL = ModelFile(location=None, family="smpl", gender=None, beta_count=16)
read_builtin_body = cache(BUILTIN_MODEL.read)
"""Read the built-in body once in a process."""


class ModelDirectory:
    """The models in a file, an archive, or a directory of either.

    Files are opened lazily, in order of preference.
    """

    def __init__(self, root: Path) -> None:
        """List the model files and archives.

        Args:
            root: A model file, an archive or a directory.

        Raises:
            LidarsynthError: `root` does not exist.
        """
        if not root.exists():
            raise LidarsynthError(f"The body model {root} does not exist. {_DOWNLOAD_HINT}")
        self._root = root
        self._list_archive = cache(_list_archive)
        if root.is_dir():
            files = list(walk_files(root))
            model_paths = [path for path in files if has_model_suffix(path.name)]
        else:
            files = [root]
            model_paths = [] if is_archive(root) else files
        self._candidates = [_Candidate(path) for path in model_paths]
        archives = [path for path in files if is_archive(path)]
        model_archives = [path for path in archives if _MODEL_ARCHIVE_PATTERN.search(path.name)]
        # Archives with other names may be entire datasets, so they are only a fallback.
        self._archives = model_archives if model_archives or model_paths else archives

    def select_model(self, family: Family | None, gender: str) -> ModelFile:
        """Select the model of a family and gender, or else the closest match.

        Args:
            family: The requested family, or None for any.
            gender: "female", "male" or "neutral".

        Returns:
            A reference to the model.

        Raises:
            LidarsynthError: There is no model, or the requested one is damaged.
        """
        if self._candidates and len(self._unextracted_archives) < len(self._archives):
            # An archive that is already extracted is opened only if the model is not found.
            with suppress(LidarsynthError):
                file = self._select_from_archives(self._unextracted_archives, family, gender)
                if file.is_compatible(family or file.family, gender):
                    return file
        return self._select_from_archives(self._archives, family, gender)

    @cached_property
    def _unextracted_archives(self) -> list[Path]:
        """The archives that have no extracted models in the same directory."""
        return [path for path in self._archives if not is_already_extracted(path, has_model_suffix)]

    def _select_from_archives(
        self, archives: list[Path], family: Family | None, gender: str
    ) -> ModelFile:
        """Run `select_model` over the plain files and the members of `archives`."""
        candidates = list(self._candidates)
        archive_errors = []
        for archive in archives:
            members, error = self._list_archive(archive)
            candidates += members
            if error and family and _parse_family(archive.name) == family:
                raise error
            if error:
                archive_errors.append(error)
        sorted_candidates = sorted(
            candidates, key=lambda candidate: candidate.get_sort_key(family, gender)
        )
        fallback_files = []
        for candidate in sorted_candidates:
            if isinstance(candidate.file, ModelFile):
                if candidate.file.is_compatible(family or candidate.file.family, gender):
                    return candidate.file
                fallback_files.append(candidate.file)
            elif candidate.file.is_damaged and candidate.is_named_for(family, gender):
                raise candidate.file.error
        if archive_errors:
            raise archive_errors[0]
        if fallback_files:
            return fallback_files[0]
        if sorted_candidates and isinstance(sorted_candidates[0].file, _InvalidModel):
            raise sorted_candidates[0].file.error
        raise LidarsynthError(f"{self._root} contains no .npz or .pkl body model. {_DOWNLOAD_HINT}")


@dataclass(frozen=True)
class _InvalidModel:
    """The reason why a candidate cannot be used."""

    error: InvalidFileError
    is_damaged: bool
    """False for a readable file of another kind, such as a hand model."""


@dataclass(frozen=True)
class _Candidate:
    """A file that may be a body model. It is opened when `file` is first read."""

    location: Path | ArchiveMember

    @cached_property
    def path(self) -> Path:
        """The path that is searched for a family and a gender, with an archive as a directory."""
        return Path(str(self.location))

    @cached_property
    def gender(self) -> str | None:
        """The gender in the file's name, or else in its directory's name."""
        for name in (self.path.stem.lower(), self.path.absolute().parent.name.lower()):
            for gender in ("female", "male", "neutral"):
                if gender in name or re.search(f"^basicmodel_{gender[0]}_", name):
                    return gender
        return None

    @cached_property
    def file(self) -> ModelFile | _InvalidModel:
        """The model's metadata, or the error from reading it."""
        if self.location == BUILTIN_PATH:
            return BUILTIN_MODEL
        is_damaged = True
        try:
            with _report_errors_as(self.location):
                local_path = _get_local_path(self.location)
                arrays = _read_arrays(local_path, ["kintree_table", "shapedirs"])
            is_damaged = False
            family = _detect_family(self.path, arrays)
            beta_count = _count_betas(family, np.shape(arrays.get("shapedirs", ())))
            return ModelFile(
                location=self.location, family=family, gender=self.gender, beta_count=beta_count
            )
        except InvalidFileError as error:
            return _InvalidModel(error, is_damaged)

    def is_named_for(self, family: Family | None, gender: str) -> bool:
        """Return whether the path names `gender`, and no family other than `family`."""
        named_family = _parse_family("/".join(self.path.parts[-3:]))
        return self.gender == gender and (family is None or named_family in (family, None))

    def get_sort_key(self, family: Family | None, gender: str) -> tuple[bool, ...]:
        """Return a key that sorts the best match for `family` and `gender` first."""
        # AMASS was fitted with the locked-head SMPL-X, and with the SMPL+H that comes as npz.
        return (
            self.gender != gender,
            self.gender not in (None, "neutral"),
            not self.is_named_for(family, gender),
            "locked" not in "/".join(self.path.parts[-4:]).lower(),
            self.path.suffix.lower() != ".npz",
        )


def _parse_family(text: str) -> str | None:
    """Return the last family that a path or file name mentions."""
    names = re.findall(r"smpl[-+_]?([hx](?![a-z]))?", text.lower())
    return "smpl" + names[-1] if names else None


def _list_archive(path: Path) -> tuple[list[_Candidate], InvalidFileError | None]:
    """Return the archive's model files, and the error if it is damaged."""
    try:
        archive = identify_archive(path)
    except InvalidFileError as error:
        return [], error
    files, read_error = archive.unpack()
    return [_Candidate(ArchiveMember(archive, name)) for name in sorted(files)], read_error


def _get_local_path(location: Path | ArchiveMember) -> Path:
    """Return the file to open, extracting `location` if it is in an archive."""
    return location.extract() if isinstance(location, ArchiveMember) else location


@contextmanager
def _report_errors_as(location: Path | ArchiveMember) -> Iterator[None]:
    """Make errors name an archive's member rather than its copy in the cache."""
    try:
        yield
    except InvalidFileError as error:
        raise InvalidFileError(location, error.reason) from error


def _read_arrays(path: Path, keys: Collection[str]) -> dict[str, NDArray[Any]]:
    """Read those of `keys` that the file contains. The format is detected from the content."""
    contents = read_npz(path, keys) if is_npz(path) else read_pickle(path)
    if not isinstance(contents, dict):
        return {}
    with wrap_read_errors(path, "body model"):
        arrays = {key: np.asarray(contents[key]) for key in keys if key in contents}
        for key, array in arrays.items():
            # The correctives are large, so they are converted only when they are packed.
            if key != "posedirs" or array.dtype.kind != "f":
                arrays[key] = array.astype(np.float32)
    return arrays


def _detect_family(path: Path, arrays: dict[str, NDArray[Any]]) -> Family:
    """Return the family that has as many joints as `arrays["kintree_table"]`."""
    shape = np.shape(arrays.get("kintree_table", ()))
    if len(shape) != 2 or shape[0] != 2 or shape[1] not in FAMILY_BY_JOINT_COUNT:
        raise InvalidFileError(path, f"is not an SMPL, SMPL+H or SMPL-X model. {_DOWNLOAD_HINT}")
    return FAMILY_BY_JOINT_COUNT[shape[1]]


def _count_betas(family: Family, shapedirs_shape: tuple[int, ...]) -> int:
    """Return the number of shape directions in a `shapedirs` array."""
    column_count = shapedirs_shape[-1] if shapedirs_shape else 0
    # In SMPL-X, facial expressions follow the shapes in the same array.
    return 10 if (family, column_count) == ("smplx", 20) else min(column_count, 300)


def _validate_arrays(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    """Raise `InvalidFileError` for a missing, misshapen or non-finite array, or invalid faces."""
    missing_keys = [key for key in _ARRAY_KEYS if key not in arrays]
    if missing_keys and path != BUILTIN_PATH:
        raise InvalidFileError(path, f"lacks {', '.join(missing_keys)}. {_DOWNLOAD_HINT}")
    vertex_count = arrays["v_template"].size // 3
    joint_count = arrays["kintree_table"].shape[1]
    expected_shapes = {
        "v_template": (vertex_count, 3),
        "shapedirs": (vertex_count, 3, *(arrays["shapedirs"].shape[2:3] or [10])),
        "posedirs": (vertex_count, 3, 9 * (joint_count - 1)),
        "J_regressor": (joint_count, vertex_count),
        "weights": (vertex_count, joint_count),
        "f": (max(arrays["f"].size // 3, 1), 3),
        "kintree_table": (2, joint_count),
    }
    for key, array in arrays.items():
        if array.shape != expected_shapes[key]:
            problem = f"has {key} of shape {array.shape}, not {expected_shapes[key]}"
        elif not np.isfinite(array.sum()):
            problem = f"has non-finite values in {key}"
        elif key == "f" and (array.min() < 0 or array.max() >= vertex_count):
            problem = f"has vertex indices in f outside 0 to {vertex_count - 1}"
        else:
            continue
        raise InvalidFileError(path, f"{problem}. Download the model again.")
