"""Counts the launches of a compiled GPU program, and the bytes that they read and write.

An array counts whole for each launch that has it as an operand or a result. A sort counts as one launch, though a card
runs several.
"""

import math
import re

NO_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
INSTRUCTION = re.compile(r"%(?P<name>\S+) = (?P<type>\(.*?\)|\S+) (?P<kind>[\w-]+)\((?P<operands>[^)]*)")


def size(types):
    """The bytes of all arrays in a type such as `(f32[8,2]{1,0}, pred[])`."""
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", types)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays)


def launches(hlo):
    """The bytes of each launch in the program's text."""
    sizes, moved = {}, []
    for instruction in INSTRUCTION.finditer(hlo.split("\nENTRY")[1]):
        sizes[instruction["name"]] = size(instruction["type"])
        if instruction["kind"] not in NO_LAUNCH:
            operands = re.findall(r"%([\w.-]+)", instruction["operands"])
            moved.append(sizes[instruction["name"]] + sum(sizes[name] for name in operands))
    return moved
