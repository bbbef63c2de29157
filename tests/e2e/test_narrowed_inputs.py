"""A .pte marks a whole tensor as dynamic, so a client can shrink an axis that the model needs whole.

Kernels that prepared for that axis must notice. The unoptimised program, which prepares nothing, is the judge.
"""

import collections

import numpy as np
import pytest
from harness import Case


def narrowed(daemon, case, folder):
    """The first call, with one axis of one dynamic tensor a step shorter."""
    name = case.spec["calls"][0]["method"]
    (method,) = (method for method in daemon.json("inspect", *case.program())["methods"] if method["name"] == name)
    inputs = case.inputs()
    for index, declared in enumerate(method["inputs"]):
        if declared.get("dynamic") and declared["kind"] == "tensor":
            whole = np.load(inputs[index])
            for axis in np.flatnonzero(whole.shape):
                np.save(folder / "narrow.npy", np.delete(whole, -1, axis))
                words = [*inputs[:index], folder / "narrow.npy", *inputs[index + 1 :], "--method", name]
                yield f"{case.name}, input {index}, axis {axis}", ["run", *case.program(), *words]


@pytest.mark.parametrize("backend", ["cpu", "xnnpack"])
def test_narrowed_inputs_are_refused_as_without_optimising(daemon, need, tmp_path, backend):
    need(backend)
    statuses = collections.Counter()
    for case in Case.all():
        if {"error", "needs", "options"} & set(case.spec):
            continue
        for about, words in narrowed(daemon, case, tmp_path):
            plain = daemon.etctl(*words, "--backend", "cpu", "--no-optimise")
            done = daemon.etctl(*words, "--backend", backend)
            assert done.returncode == plain.returncode, f"{about}: {plain.stderr}{done.stderr}"
            statuses[done.returncode] += 1
    assert statuses[0] > 10 and statuses[1] > 10, statuses
