"""Random kernels that the passes must accept: types, kinds, clusters, shapes and control flow.

Each reduction has rows of its own in an input and an output, one row for each trip of a loop.
"""

import math
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from support.kernels import BODIES, PREAMBLE, body_of, known_block_size
from support.values import Type, inputs
from xdsl_gpu_reduce.targets.chips import ROWS

ELEMENTS = ("i1", "i4", "i7", "i8", "i16", "i24", "i32", "i32", "i48", "i64", "i64", "i65", "i128")
ELEMENTS += ("f16", "bf16", "f32", "f32", "f32", "f64")
TRIPS = 3
BLOCK, SUBGROUP, LANE = range(3)


@dataclass(frozen=True)
class Case:
    text: str
    chip: str
    subgroup_size: int
    block: tuple
    options: dict
    """For the passes. They may say less than the machine that runs the result knows."""
    rows: tuple
    """For each pair of arguments, its type and the kind of each of its reductions."""
    seed: int

    def arguments(self):
        rng, size = np.random.default_rng(self.seed), math.prod(self.block)
        arrays = []
        for type, kinds in self.rows:
            rows = [_row(rng, type, kind, size) for kind in kinds for _ in range(TRIPS)]
            given = np.concatenate(rows) if rows else np.zeros(type.shape(1), type.dtype)
            arrays += [given, np.ones_like(given)]
        return arrays


def _row(rng, type, kind, size):
    values = inputs(rng, type, kind, size)
    has_no_zero = kind in ("compose", "blocks")
    return values | values.dtype.type(1 << type.bits // 2) if has_no_zero else values


@dataclass(frozen=True)
class Place:
    depth: int = 0
    parted: int = BLOCK
    """Among which threads the way here may differ."""
    takes_barrier: bool = True
    trip: str = "%c0"


def generate(random, elements=ELEMENTS, lengths=(1, 2, 2, 3, 3, 4, 5, 8, 11), rows=ROWS):
    return _Generator(random, elements, lengths, rows).case()


class _Generator:
    def __init__(self, random, elements, lengths, rows):
        self.random, self.names, self.functions = random, count(), []
        chip = random.choice(rows)
        self.chip, self.lanes = chip.name, random.choice(chip.subgroup_sizes)
        self.options = {"chip": self.chip, "subgroup_size": self.lanes}
        # MLIR converts gpu.shuffle to an instruction that gfx7 lacks.
        self.sizeless = random.random() < 0.06 and self.lanes >= 32 and chip.name != "gfx700"
        if self.sizeless:
            self.options = {}
        self.generic = self.sizeless or self.chip == "generic"
        self.block = self.shape()
        if math.prod(self.block) % self.lanes == 0 and random.random() < 0.2:
            self.options["assume_full_subgroups"] = True
        self.known = random.random() < 0.65
        self.rows = [
            (Type(random.choice(elements), random.choice(lengths) if vector else None), [])
            for vector in random.choice([[False], [False], [True], [False, False], [False, True]])
        ]
        names = [f"%{side}{n}" for n in range(len(self.rows)) for side in ("in", "out")]
        self.memrefs = [f"memref<?x{type}>" for type, _ in self.rows for _ in range(2)]
        self.passed = ", ".join(names)
        self.signature = ", ".join(f"{n}: {t}" for n, t in zip(names, self.memrefs, strict=True))

    def shape(self):
        random = self.random
        match random.randrange(5):
            case 0:
                return (1 << random.randrange(11), 1, 1)
            case 1:
                return (self.lanes * random.randint(1, 1024 // self.lanes), 1, 1)
            case 2:
                return (random.randint(1, random.choice([70, 200, 1024])), 1, 1)
            case _:
                x = random.choice([1, 2, 3, 4, 8, 12, 16, 32, 33, 64])
                y = random.randint(1, 5)
                return (x, y, random.randint(1, 3))

    def case(self):
        body = self.function_body(Place(), "gpu.return", branches=True)
        known = known_block_size(self.block if self.known else None)
        kernel = f"  gpu.func @kernel({self.signature}) kernel {known} {{{body}  }}\n"
        text = f"gpu.module @generated {{\n{''.join(self.functions)}{kernel}}}\n"
        rows = tuple((type, tuple(kinds)) for type, kinds in self.rows)
        seed = self.random.randrange(1 << 16)
        return Case(text, self.chip, self.lanes, self.block, self.options, rows, seed)

    def name(self, prefix="%v"):
        return f"{prefix}{next(self.names)}"

    def function_body(self, place, end, branches):
        text = PREAMBLE + self.statements(place)
        while branches and self.random.random() < 0.2:
            make = self.random.choice([self.early_return, self.diamond, self.branch_loop])
            more, place = make(place, end)
            text += more
        return f"{text}    {end}\n"

    def statements(self, place):
        choices = [self.reduction] * 4
        if place.depth < 3 and next(self.names) < 16:
            choices += [self.selection, self.selection, self.loop, self.call]
        amount = self.random.choice([1, 1, 1, 2])
        return "".join(self.random.choice(choices)(place) for _ in range(amount))

    def reduction(self, place):
        random = self.random
        index = random.randrange(len(self.rows))
        type, kinds = self.rows[index]
        in_block = place.takes_barrier and not type.length
        in_subgroup = place.parted < LANE or not self.generic
        if not in_block and not in_subgroup:
            return ""
        in_block = in_block and (not in_subgroup or random.random() < 0.6)
        converges = place.parted <= (BLOCK if in_block else SUBGROUP)
        uniform = "uniform" if converges and random.random() < 0.4 else ""
        kind = kinds[-1] if kinds and random.random() < 0.4 else random.choice(type.kinds)
        if not in_block and kind in BODIES:
            kind = "add"
        v, memref = self.name(), self.memrefs[2 * index]
        if not in_block:
            op = f"gpu.subgroup_reduce {kind} {v}x {uniform} {self.cluster()}"
        elif kind in BODIES or random.random() < 0.2:
            kind = random.choice(list(BODIES)[: 4 if not type.is_float and type.bits > 3 else 2])
            kind = "last" if kind == "compose" and type.bits % 2 else kind
            op = f"gpu.all_reduce {v}x {uniform} {body_of(kind, type)}"
        else:
            op = f"gpu.all_reduce {kind} {v}x {uniform} {{}}"
        kinds.append(kind)
        load = f"{v}x = memref.load %in{index}[{v}at] : {memref}"
        if random.random() < 0.2:  # Through memory, so that effects must keep their order.
            load = f"""{v}y = memref.load %in{index}[{v}at] : {memref}
    memref.store {v}y, %out{index}[{v}at] : {memref}
    {v}x = memref.load %out{index}[{v}at] : {memref}"""
        store = f"memref.store {v}r, %out{index}[{v}at] : {memref}"
        text = f"""
    {v}first = arith.constant {TRIPS * (len(kinds) - 1)} : index
    {v}row = arith.addi {v}first, {place.trip} : index
    {v}base = arith.muli {v}row, %n : index
    {v}at = arith.addi {v}base, %t : index
    {load}
    {v}r = {op} : ({type}) -> {type}
"""
        if random.random() < 0.3 and place.depth < 3:  # A second one between this and its use.
            text += self.reduction(replace(place, depth=place.depth + 1))
        if in_block and not type.is_float and place.depth < 3 and random.random() < 0.1:
            inner = self.statements(replace(place, depth=place.depth + 1))
            text += f"""    {v}zero = arith.constant 0 : {type}
    {v}if = arith.cmpi sge, {v}r, {v}zero : {type}
    scf.if {v}if {{{inner}}}
"""
        return f"{text}    {store}\n"

    def cluster(self):
        if not self.sizeless and self.random.random() < 0.45:
            return ""
        top = 5 if self.sizeless else self.lanes.bit_length() - 1
        size = self.random.randint(0, top)
        stride = self.random.randint(0, top - size) * (self.random.random() < 0.6)
        return f"cluster(size = {1 << size}, stride = {1 << stride})"

    def number(self, place):
        """IR for an index in 0..3, its name, and the place inside control that it steers."""
        random, v = self.random, self.name()
        x, y, z = self.block
        level = random.choice([BLOCK, SUBGROUP, LANE, LANE])
        if level == SUBGROUP and not (self.known and (x % 64 == 0 or y == z == 1)):
            level = BLOCK
        source, factor, shift = {
            BLOCK: ("%n", random.randrange(1, 99), random.randrange(3)),
            SUBGROUP: (f"{v}wave", random.randrange(1, 9), 0),
            LANE: ("%t", random.choice([1, 3, 0x9E37]), random.choice([0, 2, 5, 7])),
        }[level]
        text = f"""
    {v}lanes = arith.constant {64 if self.sizeless else self.lanes} : index
    {v}wave = arith.divui %tx, {v}lanes : index
    {v}factor = arith.constant {factor} : index
    {v}shift = arith.constant {shift} : index
    {v}mixed = arith.muli {source}, {v}factor : index
    {v}high = arith.shrui {v}mixed, {v}shift : index
    {v} = arith.andi {v}high, %c3 : index
"""
        inside = replace(place, depth=place.depth + 1, parted=max(place.parted, level))
        return text, v, inside, level

    def condition(self, place):
        text, v, inside, level = self.number(place)
        if level == LANE and self.random.random() < 0.4:
            limit = self.random.randint(0, math.prod(self.block))
            text += f"    {v}limit = arith.constant {limit} : index\n"
            return f"{text}    {v}if = arith.cmpi ult, %t, {v}limit : index\n", f"{v}if", inside
        test = self.random.choice(["ult", "eq", "ne"])
        return f"{text}    {v}if = arith.cmpi {test}, {v}, %c2 : index\n", f"{v}if", inside

    def selection(self, place):
        text, condition, inside = self.condition(place)
        text += f"    scf.if {condition} {{{self.statements(inside)}    }}"
        if self.random.random() < 0.5:
            text += f" else {{{self.statements(inside)}    }}"
        return text + "\n"

    def loop(self, place):
        text, trips, inside, level = self.number(place)
        v, form = self.name(), self.random.choice(["for", "for", "while", "affine"])
        if form == "affine":
            inside, level = replace(inside, parted=place.parted), BLOCK
        can_follow = level == BLOCK and (form != "while" or place.parted == BLOCK)
        inside = replace(inside, trip=v, takes_barrier=place.takes_barrier and can_follow)
        body = self.statements(inside)
        if form == "affine":
            return f"    affine.for {v} = 0 to {TRIPS} {{{body}    }}\n"
        if form == "for":
            return f"{text}    scf.for {v} = %c0 to {trips} step %c1 {{{body}    }}\n"
        return f"""{text}    {v}end = scf.while ({v}i = %c0) : (index) -> index {{
      {v}go = arith.cmpi ult, {v}i, {trips} : index
      scf.condition({v}go) {v}i : index
    }} do {{
    ^bb0({v}: index):{body}
      {v}next = arith.addi {v}, %c1 : index
      scf.yield {v}next : index
    }}
"""

    def call(self, place):
        name = self.name("@f")
        branches = place.parted == BLOCK or not place.takes_barrier
        body = self.function_body(
            replace(place, depth=place.depth + 1, trip="%trip"), "func.return", branches
        )
        visibility = self.random.choice(["", "private"])
        self.functions.append(
            f"  func.func {visibility} {name}({self.signature}, %trip: index) {{{body}  }}\n"
        )
        types = ", ".join(self.memrefs)
        trips = [place.trip] + ["%c1"] * (self.random.random() < 0.3)
        return "".join(
            f"    func.call {name}({self.passed}, {trip}) : ({types}, index) -> ()\n"
            for trip in trips
        )

    def branch(self, place):
        text, condition, inside = self.condition(place)
        takes_barrier = place.takes_barrier and inside.parted == BLOCK
        return text, condition, replace(inside, takes_barrier=takes_barrier), self.name("^b")

    def early_return(self, place, end):
        text, condition, inside, b = self.branch(place)
        text += f"    cf.cond_br {condition}, {b}on, {b}out\n  {b}out:\n    {end}\n  {b}on:\n"
        return text + self.statements(inside), inside

    def diamond(self, place, end):
        text, condition, inside, b = self.branch(place)
        text += f"    cf.cond_br {condition}, {b}yes, {b}no\n"
        for arm in ("yes", "no"):
            text += f"  {b}{arm}:\n{self.statements(inside)}    cf.br {b}join\n"
        return f"{text}  {b}join:\n{self.statements(place)}", place

    def branch_loop(self, place, end):
        text, trips, inside, _ = self.number(place)
        v, b = self.name(), self.name("^b")
        takes_barrier = place.takes_barrier and inside.parted == BLOCK
        inside = replace(inside, trip=v, takes_barrier=takes_barrier)
        text += f"""    cf.br {b}head(%c0 : index)
  {b}head({v}: index):
    {v}go = arith.cmpi ult, {v}, {trips} : index
    cf.cond_br {v}go, {b}body, {b}done
  {b}body:{self.statements(inside)}
    {v}next = arith.addi {v}, %c1 : index
    cf.br {b}head({v}next : index)
  {b}done:
"""
        return text + self.statements(place), place
