"""The child process of a trial. Its argument is `isolation.in_a_child`'s request, and it prints the verdict."""

import contextlib
import json
import os
import sys

import jax

from jaxgs._dispatch import cards
from jaxgs.selfcheck import isolation, verdicts
from jaxgs.selfcheck import trial as trials
from jaxgs.selfcheck.trial import NoBaselineError, Trial, Verdict


def main() -> None:
    request = json.loads(sys.argv[1])
    trial = Trial(*request["trial"])
    jax.config.update("jax_cuda_visible_devices", str(request["device"]))
    verdicts.KNOWN.update({key: Verdict(*verdict) for key, verdict in request["known"].items()})
    device = cards.devices(trial.platform)[0]
    verdict = None
    if verdicts.key_of(trial, device) == request["key"]:  # otherwise it would try other code, or another card
        with contextlib.suppress(NoBaselineError):
            verdict = trials.run(trial, device, starting=lambda phase: _say(isolation.STARTING))
    # Without a lasting verdict the parent tries for itself. It may hold the memory that was lacking here.
    _say(isolation.VERDICT + json.dumps(verdict if verdict and verdict.lasting else None))
    os._exit(0)  # a usual exit would wait for a device that hangs


def _say(line: str) -> None:
    print(f"\n{line}", flush=True)  # a compiler may have left a line open


if __name__ == "__main__":
    main()
