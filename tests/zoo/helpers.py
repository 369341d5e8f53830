import shlex
import subprocess
import sys
from pathlib import Path

from sb3_actor_expert.zoo.cli import main

COMMAND = str(Path(sys.executable).with_name("sb3-actor-expert"))
TINY = "--algo actor_expert --env Pendulum-v1 -n 40 --eval-freq -1 --device cpu"
QUICK = "learning_starts:20 batch_size:8 buffer_size:500"


def command(line, cwd):
    """Run the installed command in a process of its own, and return what it printed."""
    result = subprocess.run([COMMAND, *shlex.split(line)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def in_process(line):
    """Run the command's entry point here, which saves the seconds that importing takes."""
    argv, sys.argv = sys.argv, ["sb3-actor-expert", *shlex.split(line)]
    try:
        main()
    finally:
        sys.argv = argv
