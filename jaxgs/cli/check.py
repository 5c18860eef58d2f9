"""`jaxgs check`."""

from jaxgs import selfcheck


def check(operators: tuple[str, ...] = (), /) -> int:
    """Try every implementation that this machine can run against the reference, forward and backward.

    Args:
        operators: Operators that take `implementation`, such as render or bev_pool_v2; all by default.
    """
    results = selfcheck.check(operators)
    wrong = []
    row = f"{{:<{max(map(len, selfcheck.OPERATORS)) + 2}}}" + "{:<16}{:<13}{:>9}{:>10}{:>9}  {}"
    print(selfcheck.describe_machine(), end="\n\n")
    print(row.format("operator", "implementation", "result", "forward", "backward", "ms", "where, or why not"))
    for result in results:
        errors = ("-" if error is None else f"{error:.1e}" for error in (result.forward_error, result.backward_error))
        time = "-" if result.milliseconds is None else f"{result.milliseconds:.2f}"
        print(row.format(*result[:3], *errors, time, result.note.splitlines()[0]), flush=True)
        wrong += [result] * result.wrong
    print(f"\nErrors are relative to each array's largest value, and may be {selfcheck.TOLERANCE:.0e} at most.")
    for result in wrong:
        detail = f": {result.note}" if result.status == "FAILED" else ""
        print(f'Do not use implementation="{result.implementation}" for {result.operator} here{detail}')
    if not wrong:
        print("Everything that ran agrees with the reference.")
    return 1 if wrong else 0
