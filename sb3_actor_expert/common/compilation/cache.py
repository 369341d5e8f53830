"""
Keeps Inductor's cache on disk from holding code that cannot run.

Inductor compiles for the CPU at hand but does not key its cache by it, and it loads whatever file it finds, whole or not.
So each graph gets a folder of its own for each kind of CPU, and a folder is used only if its files match their checksums.
"""

import contextlib
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs
import torch as th

_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_MANIFEST = "checksums.json"


@contextlib.contextmanager
def verified_cache(key: str) -> Iterator[None]:
    """Inside this, Inductor caches in the folder of ``key``. Other processes that want the same folder wait for it."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir  # Slow to import

    root = cache_dir()
    name = hashlib.sha256(repr((key, _machine())).encode()).hexdigest()[:32]
    # torch's default is in the temporary folder, which a reboot empties
    folder = _own_folder(root, lasting=root == default_cache_dir()) / name
    with filelock.FileLock(folder.with_suffix(".lock")):
        manifest = folder / _MANIFEST
        # A process that was killed while it compiled has left no manifest
        if not (manifest.is_file() and manifest.read_bytes() == _checksums(folder)):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        os.environ[_VARIABLE] = str(folder)
        try:
            yield
        finally:
            os.environ[_VARIABLE] = root
        manifest.write_bytes(_checksums(folder))


def _own_folder(root: str, lasting: bool) -> Path:
    if lasting:
        with contextlib.suppress(OSError):  # On a cluster, the home folder may be read-only
            if os.access(folder := platformdirs.user_cache_path("sb3_actor_expert", ensure_exists=True), os.W_OK):
                return folder
    folder = Path(root, "sb3_actor_expert")
    folder.mkdir(exist_ok=True)
    return folder


def _machine() -> tuple[object, ...]:
    return th.__version__, th.backends.cpu.get_cpu_capability(), sorted(th.cpu.get_capabilities().items())


def _checksums(folder: Path) -> bytes:
    # Python writes its bytecode, and checks it, by itself
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != _MANIFEST and path.suffix != ".pyc")
    return json.dumps({str(path.relative_to(folder)): zlib.crc32(path.read_bytes()) for path in files}).encode()
