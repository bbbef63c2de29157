"""Check and time the Arm exports that arm_export.py wrote: arm.py DIR [--only accuracy|speed].

The TOSA file must match Arm's reference model to the bit, run at least 20 times faster than it, and take at most
twice the time of the XNNPACK int8 file. Each Ethos-U file must be within two quantization steps of its TOSA twin.
It uses the daemon at ETD_SOCKET, so a board's owner can run it against the NPU; with none, etctl starts its own.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

ROUNDS = 3
Finding = tuple[bool, str]


def etctl(options: argparse.Namespace, *words: object) -> str:
    command = [options.build / "client/etctl", *words, "--threads", options.threads]
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def steps_apart(options: argparse.Namespace, folder: Path, flavour: str, reference: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        etctl(options, "run", folder / f"{flavour}.pte", folder / "in0.npy", "-o", out)
        error = np.abs(np.load(f"{out}/out0.npy") - np.load(folder / f"{reference}.out0.npy")).max()
    return float(error / json.loads((folder / f"{reference}.json").read_text())["step"])


def accuracy(options: argparse.Namespace, folder: Path) -> Iterator[Finding]:
    for flavour in ["tosa-int", *(f"{npu}-twin" for npu in options.npus)]:
        steps = steps_apart(options, folder, flavour, flavour)
        yield steps == 0, f"{flavour}: {steps:g} steps from the reference model"
    for npu in options.npus:
        steps = steps_apart(options, folder, npu, f"{npu}-twin")
        yield round(steps) <= 2, f"{npu}: {steps:.0f} steps from its TOSA twin"


def reference_ms(folder: Path) -> float:
    """It uses one thread, and its time does not depend on the input's values."""
    import tosa_reference_model

    graph, image = (folder / "tosa-int.tosa").read_bytes(), np.load(folder / "in0.npy").astype(np.int8)
    start = time.process_time()
    _, status = tosa_reference_model.run(graph, [image], verbosity="NONE")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        sys.exit(f"the reference model answers {status}")
    return (time.process_time() - start) * 1e3


def speed(options: argparse.Namespace, folder: Path) -> Iterator[Finding]:
    def median_ms(flavour: str) -> float:
        report = etctl(options, "bench", folder / f"{flavour}.pte", folder / "in0.npy", "--runs", 20, "--json")
        return float(json.loads(report)["median_ms"])

    ours, xnnpack = np.min([[median_ms("tosa-int"), median_ms("xnnpack-int8")] for _ in range(ROUNDS)], axis=0)
    yield ours <= 2 * xnnpack, f"tosa-int {ours:.2f} ms, xnnpack-int8 {xnnpack:.2f} ms: {ours / xnnpack:.2f} times"
    reference = reference_ms(folder)
    yield reference >= 20 * ours, f"reference model {reference:.0f} ms: {reference / ours:.0f} times tosa-int's"


def main() -> int:
    checks = {"accuracy": accuracy, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--only", choices=list(checks))
    parser.add_argument("--npus", nargs="*", default=["u55", "u65", "u85"])
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    results = []
    for model in sorted(options.folder.glob("*/tosa-int.pte")):
        for check in [checks[options.only]] if options.only else checks.values():
            for passed, text in check(options, model.parent):
                print("ok  " if passed else "FAIL", model.parent.name, text, flush=True)
                results.append(passed)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
