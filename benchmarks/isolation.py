"""Keeps one measurement's memory and compiled code from another."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock


def in_new_process[Result](function: Callable[..., Result], *args: Any) -> Result:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


@contextlib.contextmanager
def empty_compile_cache() -> Iterator[None]:
    """The processes that start inside this share a new cache."""
    # TMPDIR holds the precompiled headers
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache, TMPDIR=cache):
        yield
