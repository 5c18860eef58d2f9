"""A user's program on the stand-in GPU. It fails unless a default call is right, and prints its warnings as JSON.

python -m tests.dispatch.first_use OPERATOR TRANSFORM... [--distributed ADDRESS PROCESS]
"""

import json
import signal
import sys
import warnings

import jax
import numpy as np

from jaxgs import selfcheck
from jaxgs.selfcheck.comparison import both_ways, largest_error
from tests.dispatch import stand_in


def under(transform, function, arguments):
    """The function's result, with its first call inside a transformation and the strictest settings."""
    twice = jax.tree.map(lambda x: np.stack([x, x]), arguments)
    if transform == "jit":
        arguments = jax.device_put(arguments)
        with jax.transfer_guard("disallow"):
            return jax.jit(function)(*arguments)
    if transform == "export":
        return jax.export.export(jax.jit(function))(*arguments).call(*arguments)
    batched = jax.vmap(function)
    if transform == "vmap":
        return jax.tree.map(lambda x: x[1], jax.jit(batched)(*twice))
    assert transform == "shard_map"
    with jax.set_mesh(jax.make_mesh((2,), ("views",))):
        mapped = jax.shard_map(batched, out_specs=jax.P("views"), check_vma=False)
        results = jax.jit(mapped)(*jax.device_put(twice, jax.P("views")))
    return jax.tree.map(lambda x: np.asarray(x)[1], results)


def main(operator, *transforms):
    jax.config.update("jax_num_cpu_devices", 2)
    if "--distributed" in transforms:
        *transforms, _, address, process = transforms
        jax.distributed.initialize(
            address, 2, int(process), cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with Ctrl+C ignored
    stand_in.install()
    problem = selfcheck.OPERATORS[operator].problem()
    arguments = problem.differentiable, problem.others
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        results = [under(transform, both_ways(problem, None), arguments) for transform in transforms]
        chosen = selfcheck.OPERATORS[operator].backends.default_for("cuda").name
    wanted = jax.device_get(jax.jit(both_ways(problem, "reference"))(*arguments))
    assert all(largest_error(result, wanted) < selfcheck.TOLERANCE for result in results)
    print("\n" + json.dumps({"chosen": chosen, "warnings": [str(warning.message) for warning in caught]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
