"""A folder that holds the latest state of one run."""

import contextlib
import os
import pickle
import time
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO

import cloudpickle
import filelock

from sb3_actor_expert.common.saving.files import PARTIAL_SUFFIX, atomic_write, refusing_damage
from sb3_actor_expert.common.saving.formats import FORMAT_VERSION, check_format

STATE_FILE, LOCK_FILE = "checkpoint.pkl", "checkpoint.lock"
#: The least number of seconds between two saves
MIN_INTERVAL = 180.0
#: Where saving is slow, the interval grows so that it takes at most this share of the time
MAX_SHARE = 0.015


class Checkpoint:
    """
    One file, which each save replaces whole. While this is open, no other process can open the folder.

    :param folder: It is created if it does not exist
    :param settings: All that must stay the same for the run to go on, by name
    """

    def __init__(self, folder: str | os.PathLike, settings: dict[str, Any]):
        self.folder, self.settings = Path(folder), settings
        self._path = self.folder / STATE_FILE
        self._lock = filelock.FileLock(self.folder / LOCK_FILE, timeout=0)
        self._due = time.monotonic() + MIN_INTERVAL

    def __enter__(self) -> Checkpoint:
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"`checkpoint` must be a folder, but {self.folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()  # The system releases it when a process dies
        except filelock.Timeout:
            raise ValueError(f"The checkpoint {self.folder} is in use by another process") from None
        for partial in self.folder.glob(f".{STATE_FILE}.*{PARTIAL_SUFFIX}"):  # Of a save that was killed
            partial.unlink()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._lock.release()

    @property
    def exists(self) -> bool:
        return self._path.exists()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def check(self) -> None:
        """Refuse the file if it is of a newer format, or of a run with other settings."""
        with self._reading():
            pass

    def read(self) -> dict[str, Any] | None:
        """What was last written, if anything was."""
        if not self.exists:
            return None
        with self._reading() as file:
            return pickle.load(file)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[BinaryIO]:
        with self._path.open("rb") as file, refusing_damage(self._path, "checkpoint"):
            header = pickle.load(file)
            check_format(self._path, header["format_version"])
            for name, value in self.settings.items():
                if (saved := header["settings"].get(name, value)) != value:
                    raise ValueError(
                        f"The checkpoint {self.folder} is of a run whose `{name}` is {saved}, but this one's is {value}. "
                        "Restore the setting, or use another folder."
                    )
            self.settings = header["settings"] | self.settings
            yield file

    def write(self, state: dict[str, Any]) -> None:
        start = time.monotonic()
        with atomic_write(self._path) as file:
            pickle.dump({"format_version": FORMAT_VERSION, "settings": self.settings}, file)
            cloudpickle.dump(state, file, protocol=5)  # The first protocol that writes arrays without copying them
        end = time.monotonic()
        self._due = end + max(MIN_INTERVAL, (end - start) / MAX_SHARE)
