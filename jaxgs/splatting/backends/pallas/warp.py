"""Sums over the 32 threads of a warp, for several values at once.

It is written in four abstract operations, so that the same code emits a kernel's instructions and runs in NumPy.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

LANES = 32
NO_VALUE = -1


class Operations(NamedTuple):
    """Each works on a number that every lane has its own copy of. `bit` is one bit of the lane's index."""

    exchange: Callable[[Any, int], Any]  # (x, bit): x of the lane whose index differs in that bit
    pick: Callable[[int, Any, Any], Any]  # (bit, a, b): b in the lanes that have the bit set, and a in the others
    add: Callable[[Any, Any], Any]
    integer: Callable[[int], Any]


def scatter_sums(operations: Operations, values: Sequence[Any]) -> tuple[Any, Any]:
    """Sums each of up to 32 `values` over the lanes, and leaves each sum in one lane.

    Returns each lane's sum, and that value's index in `values`, or `NO_VALUE` in a lane that has none.

    In each of five rounds, two lanes split every two values between them: each gives away one and sums the
    other. So the values halve, and nine take 12 exchanges, where summing them one by one takes 45.
    """
    if not 1 <= len(values) <= LANES:
        raise ValueError(f"a warp sums 1 to {LANES} values at once, got {len(values)}")
    exchange, pick, add, integer = operations
    held = [(value, integer(index)) for index, value in enumerate(values)]
    for bit in (16, 8, 4, 2, 1):
        halved = [
            (add(pick(bit, a, b), exchange(pick(bit, b, a), bit)), pick(bit, a_index, b_index))
            for (a, a_index), (b, b_index) in zip(held[::2], held[1::2], strict=False)
        ]
        if len(held) % 2:  # both lanes get the sum of the value that is left over, and only one counts it
            value, index = held[-1]
            halved.append((add(value, exchange(value, bit)), pick(bit, index, integer(NO_VALUE))))
        held = halved
    return held[0]
