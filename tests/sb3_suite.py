"""
Runs SB3's own SAC tests with ``ActorExpert`` in SAC's place: ``python -m tests.sb3_suite [pytest options]``.

It fetches the source distribution of the installed SB3, and is itself the pytest plugin that makes the swap.
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
import stable_baselines3

from sb3_actor_expert import ActorExpert

#: A pattern of test ids -> why those tests only make sense for SAC
SAC_ONLY = {
    r"test_sde\.py|test_sde_multi_dim|test_save_load_policy\[True": "gSDE",
    r"test_her\.py::test_save_load\[True": "gSDE",
    r"test_run\.py::test_sac\[|test_save_load_pytorch_var": "the entropy coefficient",
    r"test_action_spaces\[CartPole": "refusing discrete actions",
}


class SAC(ActorExpert):
    """One test turns gSDE on for SAC alone, although it tests something else."""

    name = "SAC"  # TensorBoard's folder is checked

    def __init__(self, *args, use_sde=False, **kwargs):
        super().__init__(*args, **kwargs)


def pytest_configure():
    stable_baselines3.SAC = SAC


def pytest_collection_modifyitems(items):
    def uses_sac(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        if any(key in params for key in ("model_class", "model_name")):
            return any(value is SAC or (isinstance(value, str) and value == "sac") for value in params.values())
        return "SAC" in item.function.__code__.co_names

    items[:] = filter(uses_sac, items)
    for item in items:
        for pattern, reason in SAC_ONLY.items():
            if re.search(pattern, item.nodeid):
                item.add_marker(pytest.mark.skip(reason=f"SAC only: {reason}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        requirement = f"stable-baselines3=={stable_baselines3.__version__}"
        download = ["download", "--quiet", "--no-deps", "--no-binary", "stable-baselines3", "--dest", folder, requirement]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
            for member in archive:
                if member.isfile() and Path(member.name).parent.name == "tests":
                    Path(folder, Path(member.name).name).write_bytes(archive.extractfile(member).read())
        files = [path.name for path in Path(folder).glob("test_*.py") if "SAC" in path.read_text()]
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OMP_NUM_THREADS": "1"}
        options = ["-p", "sb3_suite", "-q", "-rsf", *sys.argv[1:]]
        sys.exit(subprocess.run([sys.executable, "-m", "pytest", *options, *sorted(files)], cwd=folder, env=env).returncode)
