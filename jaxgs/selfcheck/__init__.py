"""Tries the kernels on the machine at hand: before one first serves as a default, and in `jaxgs check`."""

from jaxgs.selfcheck.machine import describe_machine
from jaxgs.selfcheck.problems import OPERATORS
from jaxgs.selfcheck.report import TOLERANCE, Result, check

__all__ = ["OPERATORS", "TOLERANCE", "Result", "check", "describe_machine"]
