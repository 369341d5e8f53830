import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch as th

from sb3_actor_expert.common.compilation.cache import verified_cache

SCRIPT = """
import torch as th
from sb3_actor_expert.common.compilation.graph import CompiledFunction
x = th.arange(64.0)
compiled = CompiledFunction(lambda x: {"y": x.sqrt().sum()}, (x,), th.nn.Linear(1, 1))
th.testing.assert_close(compiled([x])["y"], x.sqrt().sum())
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))


def was_cached():
    with verified_cache("a graph"):
        path = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "kernel.so")
        existed = path.exists()
        path.write_text("code")
    return existed


def test_another_cpu_does_not_find_this_ones_code(monkeypatch):
    assert (was_cached(), was_cached()) == (False, True)
    capabilities = dict(th.cpu.get_capabilities())
    monkeypatch.setattr(th.cpu, "get_capabilities", lambda: capabilities | {"avx2": not capabilities.get("avx2")})
    assert not was_cached()


def test_what_a_failed_compilation_left_is_dropped():
    with pytest.raises(KeyboardInterrupt), verified_cache("a graph"):
        Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "kernel.so").write_text("co")
        raise KeyboardInterrupt
    assert not was_cached()


def test_a_truncated_library_is_built_again(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
    library = max(tmp_path.rglob("*.main.so"), key=os.path.getmtime)
    os.truncate(library, 5000)
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
    assert library.stat().st_size > 5000


def test_the_default_cache_is_not_in_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert (was_cached(), was_cached()) == (False, True)
    assert len(list(tmp_path.glob("home/sb3_actor_expert/*/kernel.so"))) == 1

    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)  # A home that cannot be written
    was_cached()
    assert was_cached()
