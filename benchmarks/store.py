"""Keeps each suite's results in one JSON-lines file. Every row says which commit made it, and on what hardware."""

import contextlib
import functools
import json
import subprocess
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import torch as th

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"

Row = dict[str, Any]


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


@functools.cache
def provenance() -> Row:
    edited = git("status", "--porcelain", "--", "sb3_actor_expert", "hyperparams")
    cpu = th.cpu.get_capabilities()
    return {
        "commit": git("rev-parse", "--short", "HEAD") + "-edited" * bool(edited),
        "cpu": f"{cpu['cpu_name']}, {th.backends.cpu.get_cpu_capability()}, {cpu['l2_cache_size'] // 1024} KiB of L2",
    } | ({"gpu": th.cuda.get_device_name(), "torch": th.__version__} if th.cuda.is_available() else {})


def read(suite: str) -> list[Row]:
    path = RESULTS / f"{suite}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def record(suite: str, row: Row, identity: tuple[str, ...]) -> None:
    """Add a row, in place of any that has the same values of ``identity``."""
    RESULTS.mkdir(exist_ok=True)
    with filelock.FileLock(RESULTS / f"{suite}.lock"):
        rows = [old for old in read(suite) if any(old[key] != row[key] for key in identity)] + [provenance() | row]
        partial = RESULTS / f"{suite}.partial"
        partial.write_text("".join(json.dumps(one, separators=(",", ":")) + "\n" for one in rows))
        partial.replace(RESULTS / f"{suite}.jsonl")


def record_once(suite: str, identity: Row, measure: Callable[..., Row], *args: Any) -> None:
    """Record ``measure(*args)``, unless the suite has that row or another process is making it."""
    lock = RESULTS / f"{suite}_{zlib.crc32(repr(identity).encode())}.lock"
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(lock, timeout=0):
        if not any(identity.items() <= row.items() for row in read(suite)):
            provenance()  # Before training, during which the checkout may move on
            result = measure(*args)
            record(suite, identity | result, tuple(identity))
            print(
                suite, *identity.values(), {name: value for name, value in result.items() if name != "arguments"}, flush=True
            )
        lock.unlink(missing_ok=True)
