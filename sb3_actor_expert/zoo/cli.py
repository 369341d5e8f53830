"""The ``sb3-actor-expert`` command: the zoo's scripts, with our algorithms registered."""

import argparse
import importlib
import importlib.util
import os
import runpy
import sys
from typing import NamedTuple

from sb3_actor_expert import __version__
from sb3_actor_expert.zoo import register

PROGRAM = "sb3-actor-expert"
EXAMPLE = f"""\
`{PROGRAM} <command> --help` lists a command's flags, which are rl-zoo3's.
--algo takes actor_expert, naf, picnn, qt_opt and wire_fitting, and the zoo's own names.

examples:
  {PROGRAM} train --algo actor_expert --env Pendulum-v1 -P
  {PROGRAM} train --algo actor_expert --env Pendulum-v1 -optimize --n-trials 20
  {PROGRAM} enjoy --algo actor_expert --env Pendulum-v1 -f logs"""
EXTRAS = {"zoo": ["rl_zoo3", "requests", "pandas"], "plots": ["matplotlib", "seaborn", "scipy"], "video": ["moviepy"]}


class Command(NamedTuple):
    summary: str
    module: str
    extras: tuple[str, ...]


COMMANDS = {
    "train": Command("train an agent, or tune one with -optimize", "rl_zoo3.train", ("zoo",)),
    "enjoy": Command("watch a trained agent", "rl_zoo3.enjoy", ("zoo",)),
    "record_video": Command("record a video of a trained agent", "rl_zoo3.record_video", ("zoo", "video")),
    "push_to_hub": Command("upload a trained agent to the Hugging Face Hub", "rl_zoo3.push_to_hub", ("zoo",)),
    "load_from_hub": Command("download an agent from the Hugging Face Hub", "rl_zoo3.load_from_hub", ("zoo",)),
    "plot_train": Command("plot the returns of training episodes", "rl_zoo3.plots.plot_train", ("zoo", "plots")),
    "all_plots": Command("compare evaluations across algorithms and runs", "rl_zoo3.plots.all_plots", ("zoo", "plots")),
    "plot_from_file": Command("plot the file that all_plots wrote", "rl_zoo3.plots.plot_from_file", ("zoo", "plots")),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        PROGRAM, description=__doc__, epilog=EXAMPLE, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="<command>")
    for name, command in COMMANDS.items():
        subparsers.add_parser(name, help=command.summary)
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).command

    missing = [extra for extra in COMMANDS[name].extras if not all(map(importlib.util.find_spec, EXTRAS[extra]))]
    if missing:
        sys.exit(f"{PROGRAM}: error: {name} needs more packages: install sb3_actor_expert[{','.join(missing)}]")
    sys.argv[:2] = [f"{PROGRAM} {name}"]
    try:
        _run(name)
    except Exception as error:
        from sb3_actor_expert.zoo.errors import describe_mistake

        if sys.flags.dev_mode or (mistake := describe_mistake(error)) is None:
            raise
        sys.exit(f"{PROGRAM}: error: {mistake}")


def _run(name: str) -> None:
    module = COMMANDS[name].module
    if ".plots." not in module:
        register()
        _check_algorithm()
    if name == "train":
        _take_own_flags()
    if name in ("record_video", "push_to_hub"):
        _import_gym_packages()
    if name in ("record_video", "push_to_hub", "load_from_hub"):  # They have no entry function
        from sb3_actor_expert.zoo.scripts import mended_hub

        sys.modules.pop(module, None)  # Or `runpy` warns that `enjoy` has imported it
        with mended_hub():
            runpy.run_module(module, run_name="__main__")
    else:
        getattr(importlib.import_module(module), name)()


def _parse_own_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Leaves the rest to the zoo."""
    if {"-h", "--help"} & set(sys.argv):
        parser.print_help()
    flags, sys.argv[1:] = parser.parse_known_args()
    return flags


def _import_gym_packages() -> None:
    from sb3_actor_expert.zoo.flags import make_packages_parser

    for package in _parse_own_flags(make_packages_parser()).gym_packages:
        importlib.import_module(package)


def _take_own_flags() -> None:
    from sb3_actor_expert.zoo.flags import make_parser
    from sb3_actor_expert.zoo.runs import ResumableManager

    ResumableManager.flags = _parse_own_flags(make_parser())
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--seed", type=int, default=-1)
    parser.add_argument("--num-threads", type=int, default=-1)
    zoo_flags, _ = parser.parse_known_args()
    ResumableManager.has_seed = zoo_flags.seed >= 0
    if zoo_flags.num_threads > 0:  # A number that equals torch's default would not look like a choice
        os.environ["OMP_NUM_THREADS"] = str(zoo_flags.num_threads)


def _check_algorithm() -> None:
    from rl_zoo3 import ALGOS

    from sb3_actor_expert.common.arguments import check_names

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", action="append", default=[])
    check_names("algorithm", parser.parse_known_args()[0].algo, ALGOS)
