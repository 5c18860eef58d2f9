"""The child process of a trial. It reads `isolation.in_a_child`'s request, and prints the verdict."""

import json
import os
import sys

import jax

from jaxgs._dispatch import cards
from jaxgs.selfcheck import isolation, verdicts
from jaxgs.selfcheck import trial as trials
from jaxgs.selfcheck.trial import NoBaselineError, Trial, Verdict


def main() -> None:
    request = json.load(sys.stdin)
    trial = Trial(*request["trial"])
    jax.config.update("jax_cuda_visible_devices", str(request["device"]))
    verdicts.KNOWN.update({key: Verdict(*verdict) for key, verdict in request["known"].items()})
    device = cards.devices(trial.platform)[0]
    verdict = None
    if verdicts.key_of(trial, device) == request["key"]:  # otherwise it would try other code, or another card
        try:
            verdict = trials.run(trial, device, starting=lambda: _say(isolation.STARTING))
        except NoBaselineError:
            verdict = None
    _say(isolation.VERDICT + json.dumps(verdict))
    os._exit(0)  # a usual exit would wait for a device that hangs


def _say(line: str) -> None:
    print(f"\n{line}", flush=True)  # a compiler may have left a line open


if __name__ == "__main__":
    main()
