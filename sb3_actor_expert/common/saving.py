import contextlib
import io
import json
import os
import pickle
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

#: Saved with every model, policy and buffer. Raise it, and migrate older files on loading, when what a file holds changes.
FORMAT_VERSION = 1

PathOrFile = str | Path | io.BufferedIOBase


@contextlib.contextmanager
def replacing(path: PathOrFile, default_suffix: str = "") -> Iterator[Any]:
    """A file to write, which takes the place of ``path`` only once it is whole. An open file is used as it is."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    path = Path(path)
    path = (path if path.suffix else path.with_name(path.name + default_suffix)).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def refusing_damage(path: PathOrFile, kind: str) -> Iterator[None]:
    """Turn the many ways in which reading a damaged file fails into one clear error."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, KeyError, OSError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, or is not a saved {kind}: {error}") from error


def check_format(path: PathOrFile, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, which is newer than {FORMAT_VERSION}: upgrade sb3_actor_expert")


def check_saved_model(path: PathOrFile, algorithm: str) -> None:
    """Refuse a file that is damaged, or that another algorithm or a newer format wrote, before anything is unpickled."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_path(path, "r", suffix="zip")) if isinstance(path, str | Path) else path
        with refusing_damage(path, "model"), zipfile.ZipFile(file) as archive:
            data: dict[str, Any] = json.loads(archive.read("data"))
    if data.get("_algorithm") != algorithm:
        raise ValueError(f"{path} was saved by {data.get('_algorithm', 'another algorithm')}, not by {algorithm}")
    check_format(path, data["_format_version"])
