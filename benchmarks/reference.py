"""A workload's inputs, and the outputs that NumPy expects of it."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from benchmarks.workload import ROWS, Workload

TRIALS = 3
"""Sets of inputs. The first is timed; the others have other signs, sizes and densities."""

_UNWRITTEN = 0xAB
_DTYPES = {
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
_UFUNCS = {
    "add": np.add,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.fmax,
    "min": np.fmin,
}
_EXACT_BELOW = {"f16": 4, "bf16": 2, "f32": 2**11, "f64": 2**40}
"""Whole numbers this small, with random signs, sum exactly in any order."""
_ROUNDING = {"welford": 2e-5, "softmax": 2e-5}
"""The relative error allowed to the ops whose result depends on the order of combining."""


@dataclass(frozen=True)
class Trial:
    """The contents of a kernel's buffers."""

    before: list[np.ndarray]
    after: list[np.ndarray]
    tolerance: float

    def mismatch(self, buffers: list[np.ndarray]) -> str | None:
        """The first element of `buffers` that is wrong, in words."""
        for got, wanted in zip(buffers, self.after, strict=True):
            is_right = got == wanted
            if got.dtype.kind != "i":
                wide = (got.astype(float), wanted.astype(float))
                is_right |= np.isclose(*wide, rtol=self.tolerance, atol=0, equal_nan=True)
            if not is_right.all():
                at = int(is_right.argmin())
                return f"wrong value at element {at}: {got[at]}, not {wanted[at]}"
        return None


def trial(workload: Workload, number: int, lanes: int, is_baseline: bool = False) -> Trial:
    """A baseline lacks the collective, so it stores what it loaded."""
    random = np.random.default_rng(number)
    given = [_values(workload, number, random).astype(_DTYPES[workload.stored])]
    if workload.op == "arg_reduce":
        given.append(random.permutation(ROWS).astype(np.int32)[None])
    # From here the axes are: value, block or subgroup, thread.
    span = lanes if workload.scope == "subgroup" else workload.block
    held = [each[:, : workload.block].reshape(len(each), -1, span) for each in given]
    results = held if is_baseline else _collective(workload, *held)

    writers = 1 if workload.only_first_stores else workload.block
    before, after = [], []
    for inputs, result in zip(given, results, strict=True):
        blank = np.full(inputs.nbytes, _UNWRITTEN, np.uint8).view(inputs.dtype)
        outputs = blank.reshape(inputs.shape).copy()
        by_thread = np.broadcast_to(result, held[0].shape).reshape(len(inputs), -1)
        outputs[:, :writers] = by_thread[:, :writers]
        before += [inputs.T.ravel(), blank]
        after += [inputs.T.ravel(), outputs.T.ravel()]
    return Trial(before, after, _ROUNDING.get(workload.op, 0))


def _values(workload: Workload, number: int, random: np.random.Generator) -> np.ndarray:
    """Chosen so that a thread left out, or counted twice, is likely to change the result."""
    shape = (workload.count, ROWS)
    if workload.element == "i1":
        chance = 0.5 if workload.is_scan or workload.kind == "xor" else (0.02, 0, 0.004)[number]
        return (random.random(shape) < chance) != (workload.kind == "and")
    if workload.is_integer:
        limits = np.iinfo(_DTYPES[workload.element])
        if workload.kind in ("and", "or"):
            bits = 1 << random.integers(limits.bits, size=shape)
            bits *= random.random(shape) < limits.bits / workload.block
            return ~bits if workload.kind == "and" else bits
        values = random.integers(limits.min, limits.max, shape)
        # Small numbers tie in their high words. A product of even numbers would soon be zero.
        values >>= min(30, limits.bits - 2) if number == 1 else 0
        return values | (workload.kind == "mul")
    if workload.op == "welford":
        values = random.uniform(1, 9, shape)
        values[2] = np.round(values[2])
        return values
    if workload.op == "softmax":
        return random.uniform(1, 3, shape)
    if workload.kind == "mul":
        factors = np.where(random.random(shape) < 3 / workload.block, 2, 1)
        return factors * random.choice([-1, 1], shape)
    if workload.kind == "add":
        values = random.integers(1, _EXACT_BELOW[workload.element], shape)
        values *= random.choice([-1, 1], shape)
        if workload.op == "recurrence":
            values[0] = np.sign(values[0])
        return values
    spread = 20 if workload.op == "arg_reduce" else 2000  # Few enough to tie.
    values = (random.integers(-spread, spread, shape) + (0, -3000, 3000)[number]) / 3
    values[random.random(shape) < 0.05] = np.nan
    values[random.random(shape) < 0.05] = -np.nan
    return values


def _collective(
    workload: Workload, x: np.ndarray, indices: np.ndarray | None = None
) -> list[np.ndarray]:
    combine = _UFUNCS[workload.kind]
    match workload.op:
        case "scan":
            inclusive = combine.accumulate(x, axis=-1, dtype=x.dtype)
            return [inclusive - x if workload.is_exclusive else inclusive]
        case "recurrence":
            scale, term = result = x.copy()
            for thread in range(1, x.shape[-1]):
                term[:, thread] += scale[:, thread] * term[:, thread - 1]
                scale[:, thread] *= scale[:, thread - 1]
            return [result]
        case "max_then_sum":
            return [_sum(x - x.max(-1, keepdims=True))]
        case "welford":
            mean, squares, count = x.astype(np.float64)
            centre = _sum(mean * count) / _sum(count)
            return [np.stack([centre, _sum(squares + count * (mean - centre) ** 2), _sum(count)])]
        case "softmax":
            top = x[0].max(-1, keepdims=True)
            return [np.stack([top, _sum(x[1] * np.exp(x[0] - top))])]
    result = combine.reduce(x, axis=-1, keepdims=True, dtype=x.dtype)
    if indices is None:
        return [result]
    return [result, np.where(x == result, indices, ROWS).min(-1, keepdims=True)]


def _sum(x: np.ndarray) -> np.ndarray:
    return x.sum(-1, keepdims=True)
