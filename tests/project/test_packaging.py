import os
import shutil
import subprocess
import sys
import zipfile

from tests.helpers import ROOT
from tests.zoo.helpers import TINY


def test_the_wheel_holds_everything_and_runs_elsewhere(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*-info", "benchmarks", "logs"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    installed = tmp_path / "site" / "sb3_actor_expert"
    for pattern, folder, to in [
        ("*.py", "sb3_actor_expert", installed),
        ("*.yml", "hyperparams", installed / "hyperparams"),
    ]:
        assert all((to / path.relative_to(ROOT / folder)).is_file() for path in (ROOT / folder).rglob(pattern))
    assert (installed / "py.typed").is_file()

    train = [sys.executable, "-m", "sb3_actor_expert", "train", *TINY.split()]
    output = subprocess.check_output(train, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(installed.parent)}, text=True)
    assert str(installed / "hyperparams" / "actor_expert.yml") in output
