import contextlib
import os
import pickle
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sb3_actor_expert.common.types import PathOrFile

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def atomic_write(path: PathOrFile, default_suffix: str = "") -> Iterator[Any]:
    """A file to write, which takes the place of ``path`` only once it is whole. An open file is used as it is."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    path = Path(path)
    path = (path if path.suffix else path.with_name(path.name + default_suffix)).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            if path.exists():  # Before any data is written, since the file may be private
                shutil.copymode(path, partial)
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
    except FileNotFoundError, PermissionError:
        raise
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError, KeyError, OSError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, or is not a saved {kind}: {error}") from error
