"""Checks the small kernels of `simulated` against each other."""

from support.simulated import butterfly, kernel
from xdsl_gpu_reduce import Verdict, check, parse

RIGHT, WRONG, UNDECIDED = Verdict.RIGHT, Verdict.WRONG, Verdict.UNDECIDED


def reduce(kind, type="i32", cluster=32):
    return f"%r = gpu.subgroup_reduce {kind} %x cluster(size = {cluster}) : ({type}) -> {type}"


def block_reduce(kind="add", type="i32", uniform=""):
    return f"%r = gpu.all_reduce {kind} %x {uniform} {{}} : ({type}) -> {type}"


def shuffles(op, type="i32", **options):
    return butterfly(f"{{r}} = arith.{op} {{a}}, {{b}}", type, **options)


def judge(source, lowered=None, type="i32", *, blocks=(32,), arguments="", before="", **options):
    modules = (
        body and parse(kernel(body, type, arguments=arguments, before=before))
        for body in (source, lowered)
    )
    return check(*modules, blocks=blocks, **options)


def expect(report, verdict, *phrases):
    assert report.verdict is verdict, report
    assert bool(report) == (verdict is RIGHT)
    for phrase in phrases:
        assert phrase in report.text, report


def body_reduce(body, type="i32"):
    return f"%r = gpu.all_reduce %x {{ ^bb(%a: {type}, %b: {type}): {body} }} : ({type}) -> {type}"
