"""The flags that the commands have beyond the zoo's."""

import argparse
import os
from pathlib import Path
from typing import Any

import yaml

#: In a run's folder, until the run has finished
CHECKPOINT_FOLDER = "checkpoint"


def _parser_and_group() -> tuple[argparse.ArgumentParser, Any]:
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False)
    return parser, parser.add_argument_group("options that sb3-actor-expert adds to the zoo's")


def make_packages_parser() -> argparse.ArgumentParser:
    parser, group = _parser_and_group()
    group.add_argument("--gym-packages", nargs="+", default=[], help="modules to import, which register environments")
    return parser


def make_parser() -> argparse.ArgumentParser:
    """That of ``train``."""
    parser, group = _parser_and_group()
    group.add_argument(
        "--resume",
        action="store_true",
        help="go on with the latest run of this algorithm, environment and --seed, or start one if there is none",
    )
    group.add_argument(
        "--data",
        action="extend",
        nargs="+",
        default=[],
        help="logged transitions: .npz files, replay buffers (.pkl) or the ids of Minari datasets",
    )
    group.add_argument("--offline-updates", type=float, help="how many updates to make on the data before the first step")
    return parser


def find_run(log_path: str, env_name: str, seed: int | None) -> tuple[Path, int] | None:
    """The folder and the seed of the run that was started last, among those with this seed if one is given."""
    runs = []
    for path in Path(log_path).glob("*/*/args.yml"):
        if path.parent.name == env_name:
            arguments: dict[str, Any] = dict(yaml.load(path.read_bytes(), _ArgumentsLoader))
            if seed in (None, arguments["seed"]):
                runs.append((os.path.getmtime(path), path.parent.parent, arguments["seed"]))
    return max(runs)[1:] if runs else None


class _ArgumentsLoader(yaml.SafeLoader):
    """Reads the zoo's record of a command line, an ``OrderedDict``, and runs none of the Python that it may hold."""


_ArgumentsLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)
_ArgumentsLoader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:collections.OrderedDict",
    lambda loader, node: loader.construct_sequence(node, deep=True)[0],  # type: ignore[arg-type]
)
