"""Runs @main and its kernels on the CPU, lane by lane, or on a real device.

Prints what the program prints, and stops at the first race, undefined value or other fault.
"""

import argparse
import sys

from xdsl_gpu_reduce.cli.common import Status, add_common_arguments, write_output
from xdsl_gpu_reduce.cli.simulation import add_limits, limits, progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument("--entry", default="main", metavar="NAME", help="default: main")
    parser.add_argument("--lower", action="store_true", help="lower the reductions first")
    parser.add_argument(
        "--device",
        choices=("cuda", "rocm", "vulkan"),
        help="lower and compile the kernels, and run them there (default: simulate them)",
    )
    add_limits(parser)


def run(args: argparse.Namespace) -> Status:
    from xdsl_gpu_reduce.devices import run_main
    from xdsl_gpu_reduce.reading import read
    from xdsl_gpu_reduce.simulator import Fault

    printed: list[str] = []
    module = read(args.file)
    if args.lower and not args.device:
        from xdsl_gpu_reduce.checking.harness import lowered_copy

        module = lowered_copy(module, args.chip, args.subgroup_size)
    try:
        with progress_bar("blocks") as progress:
            run_main(
                module,
                entry=args.entry,
                chip=args.chip,
                subgroup_size=args.subgroup_size,
                device=args.device,
                limits=limits(args),
                progress=progress,
                write=sys.stdout.write if args.output == "-" else printed.append,
            )
    except Fault as fault:
        sys.stdout.flush()
        print(fault, file=sys.stderr)
        return Status.WRONG
    write_output(args.output, "".join(printed))
    return Status.FINE
