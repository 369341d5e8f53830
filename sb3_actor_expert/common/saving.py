import contextlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

#: Saved with every model. Raise it, and migrate older files on loading, when what a file holds changes.
FORMAT_VERSION = 1

PathOrFile = str | Path | io.BufferedIOBase


@contextlib.contextmanager
def replacing(path: PathOrFile, default_suffix: str = "") -> Iterator[io.BufferedIOBase]:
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


def check_saved_model(path: PathOrFile, algorithm: str) -> None:
    """Refuse a file that is damaged, or that another algorithm or a newer format wrote, before anything is unpickled."""
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            data: dict[str, Any] = json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is truncated or is not a saved model: {error}") from error
    finally:
        if file is not path:
            file.close()
    if data.get("_algorithm") != algorithm:
        raise ValueError(f"{path} was saved by {data.get('_algorithm', 'another algorithm')}, not by {algorithm}")
    if data["_format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} has format {data['_format_version']}, newer than {FORMAT_VERSION}: upgrade sb3_actor_expert")
