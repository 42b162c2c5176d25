"""Draws the lane exchanges as SVG.

Lanes run across and steps down. Each cell shows how many threads' inputs the lane holds.
"""

import argparse
import sys

from xdsl_gpu_reduce.cli.common import Status, add_common_arguments, block_shape, write_output
from xdsl_gpu_reduce.cli.simulation import add_kernel_arguments, kernel_options, read_pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument(
        "--block",
        type=block_shape,
        metavar="X[,Y,Z]",
        help="default: the module's, else four subgroups",
    )
    parser.add_argument(
        "--subgroup", type=int, default=0, metavar="N", help="which one to draw (default: 0)"
    )
    parser.add_argument(
        "--until-fault", action="store_true", help="draw a kernel that faults, as far as it gets"
    )
    add_kernel_arguments(parser)


def run(args: argparse.Namespace) -> Status:
    from xdsl_gpu_reduce.drawing import draw
    from xdsl_gpu_reduce.simulator import Fault

    modules = read_pair(args)
    try:
        picture = draw(*modules, block=args.block, subgroup=args.subgroup, **kernel_options(args))
        if picture.fault and not args.until_fault:
            raise picture.fault
    except Fault as fault:
        print(fault, file=sys.stderr)
        return Status.WRONG
    write_output(args.output, picture.svg)
    return Status.FINE
