"""Times every feature through every interface that users call, to find where jaxgs is slower than it should be.

    python -m benchmarks.wide targets --scene garden.ply --camera garden.npz --large-scene playbot_500k_sog
    python -m benchmarks.wide perception commands --sizes small

`targets` times the renderer's derivatives and other uses, each beside a target. The other groups run on inputs that
are made in code, in sizes that no kernel was tuned to. A ratio's two calls take turns, and compiling is timed apart.
"""

import argparse
import resource
import time
from pathlib import Path

from benchmarks.wide import commands, editing, features, targets
from benchmarks.wide.settings import SIZES, Settings

GROUPS = {"targets": targets.run, **features.GROUPS, "editing": editing.run, "commands": commands.run}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("groups", nargs="*", help=f"any of {', '.join(GROUPS)} (default: all)")
    add("--only", nargs="+", default=[], metavar="TEXT", help="only the rows whose name holds one of these")
    add("--sizes", nargs="+", choices=SIZES, default=["small", "large"], help="with only `tiny`, all groups are tiny")
    add("--scene", type=Path, help="the scene of `targets`; by default one that is made in code")
    add("--camera", type=Path, help="its camera, as in benchmarks.render")
    add("--large-scene", type=Path, help="a scene of about 500,000 Gaussians for `targets`")
    add("--rounds", type=int, default=5, help="each time is the median of so many calls")
    add("--cpu-time", action="store_true", help="count the processor's time, which is steadier on a busy machine")
    args = parser.parse_args(arguments)
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"groups must be among {', '.join(GROUPS)}, got {', '.join(sorted(unknown))}")
    clock = processor_time if args.cpu_time else time.perf_counter
    sizes = [SIZES[name] for name in args.sizes]
    settings = Settings(sizes, args.only, args.rounds, clock, args.scene, args.camera, args.large_scene)
    for name in args.groups or GROUPS:
        print(f"\n## {name}")
        GROUPS[name](settings)


def processor_time():
    """The seconds that this process and its finished children have used."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


if __name__ == "__main__":
    main()
