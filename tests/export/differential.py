"""Compare etd with eager PyTorch on drawn cases. It needs a build.

    tests/export/draw.py FOLDER --seed 1                 # slow; needs PyTorch and the exporter
    tests/export/differential.py FOLDER [-- OPTIONS]     # quick; needs only numpy. OPTIONS are etctl's

Programs that call an operator which `etctl ops` does not list are counted apart.
"""

import argparse
import collections
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import Case, Daemon, difference  # noqa: E402


def faults(case: Case, out: Path) -> dict[str, str]:
    """By sample."""
    found = {}
    for i, (sample, want) in enumerate(zip(case.spec["samples"], case.spec["calls"][0]["outputs"], strict=True)):
        got, expected = np.load(out / f"0/out{i}.npy"), np.load(case.folder / want["file"])
        if fault := difference(got, expected, want["atol"], want["rtol"]):
            found[sample] = f"output {i} {fault}"
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("-k", default="", metavar="REGEX", help="only programs whose name matches")
    given = parser.parse_intermixed_args()
    counts: collections.Counter[str] = collections.Counter()
    with Daemon() as daemon:
        for spec in sorted(given.folder.resolve().glob("*/case.json")):
            if not re.search(given.k, spec.parent.name):
                continue
            case = Case(str(spec.parent))
            samples, changed = set(case.spec["samples"]), set(case.spec["changed"])
            with tempfile.TemporaryDirectory() as out:
                done = daemon.etctl(*case.command(Path(out)), *given.options)
                found = {} if done.returncode else faults(case, Path(out))
            if done.returncode:
                print(f"{spec.parent.name}: {done.stderr.strip()}")
                counts["with unlisted operators" if "operators" in done.stderr else "failed"] += len(samples)
                continue
            for sample, fault in found.items():
                print(f"{spec.parent.name}: {sample}{' (changed)' * (sample in changed)}: {fault}")
            counts["failed"] += len(found)
            counts["equal to eager"] += len(samples - changed - set(found))
            counts["changed by the exporter, and equal to its graph"] += len(changed - set(found))
    print("; ".join(f"{count} {what}" for what, count in counts.items()))
    return counts["failed"] > 0 or not counts["equal to eager"]


if __name__ == "__main__":
    sys.exit(main())
