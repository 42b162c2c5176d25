"""The CPU time and peak memory of fresh processes."""

import compileall
import functools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import xdsl_gpu_reduce

Command = list[str | Path]

# A process inherits its parent's peak of memory, so a small one starts the command.
_STARTER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, used = os.wait4(child, 0)
print(os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


@dataclass(frozen=True, order=True)
class Usage:
    seconds: float
    mebibytes: float
    """The peak of the largest process."""


@functools.cache
def byte_compile() -> None:
    """As pip does, unless the install is editable. Otherwise each process might do so anew."""
    compileall.compile_dir(Path(xdsl_gpu_reduce.__file__).parent, quiet=1)


def usage(command: Command) -> Usage:
    byte_compile()
    report = subprocess.check_output([sys.executable, "-S", "-c", _STARTER, *command])
    status, *figures = report.split()
    if int(status):
        raise subprocess.CalledProcessError(int(status), command)
    return Usage(*map(float, figures))


def best(commands: list[Command], runs: int) -> list[Usage]:
    """The commands take turns, so that a change in the machine's load touches all alike."""
    rounds = [[usage(command) for command in commands] for _ in range(runs)]
    return [min(column) for column in zip(*rounds, strict=True)]
