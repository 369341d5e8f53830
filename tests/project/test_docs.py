import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if "```python" in page.read_text()]


def examples(page):
    """A page's Python, as one script. Long trainings are cut short."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL))
    return re.sub(r"(\.learn(?:_offline)?\()(\d[\d_e]*)", lambda match: f"{match[1]}{min(float(match[2]), 200)}", code)


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page):
    exec(compile(examples(page), str(page), "exec"), {"__name__": "example"})


def test_the_manual_builds_without_warnings(tmp_path):
    subprocess.run([sys.executable, "-m", "sphinx", "-q", "-W", ROOT / "docs", tmp_path], check=True)
