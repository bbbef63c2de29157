"""What a model costs apart from its calls, beside ExecuTorch: costs.py DIR [options].

Run it from the project's root, on a folder that models.py made. Cold is the time from opening a file that is in
the page cache to the end of the first call. Memory is the resident size of etd's worker, and the growth of
ExecuTorch's process from just before its load. The last column is the worker's size while ten clients call it,
less their own tensors, as a multiple of its size with one.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from race import ETCTL, daemon, executorch_peer

CLIENTS = 10


def resident_mb(pid: int | str) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmRSS"].split()[0]) / 1024


def executorch_costs(program: Path, threads: int) -> tuple[float, float]:
    from executorch.extension.pybindings import portable_lib  # noqa: F401  (imported before the clock starts)

    samples = [np.load(path) for path in sorted(program.parent.glob("in*.npy"))]
    before, start = resident_mb("self"), time.perf_counter()
    run = executorch_peer(program, samples, threads)
    run()
    return (time.perf_counter() - start) * 1e3, resident_mb("self") - before


def worker() -> dict[str, Any]:
    return json.loads(subprocess.check_output([ETCTL, "status", "--json"]))["programs"][0]


def own_mb(program: dict[str, Any]) -> float:
    return resident_mb(program["pid"]) - (program["shared_bytes"] + program["state_bytes"]) / 2**20


def etd_costs(program: Path, threads: int, crowd: bool) -> tuple[float, float, float]:
    model = [str(program), *map(str, sorted(program.parent.glob("in*.npy"))), "--threads", str(threads)]
    with daemon(True):
        start = time.perf_counter()
        subprocess.run([ETCTL, "run", *model], check=True, stdout=subprocess.DEVNULL)
        cold, alone = (time.perf_counter() - start) * 1e3, resident_mb(worker()["pid"])
        if not crowd:
            return cold, alone, math.nan
        crowded = 0.0
        words = [ETCTL, "bench", *model, "--clients", str(CLIENTS), "--runs", "3"]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as clients:
            while clients.poll() is None:
                if (seen := worker())["contexts"] == CLIENTS:
                    crowded = max(crowded, own_mb(seen))
                time.sleep(0.01)
        return cold, alone, crowded / alone if crowded else math.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--flavour", default="xnnpack")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--crowd", action="store_true", help="also measure ten clients")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(executorch_costs(options.folder, options.threads)), flush=True)
        return

    print("| | cold ms: etd | ExecuTorch | MiB: etd | ExecuTorch | ten clients |\n" + "|---" * 6 + "|")
    times, sizes = [], []
    for name in options.models or sorted(p.parent.name for p in options.folder.glob("*/in0.npy")):
        program = options.folder / name / f"{options.flavour}.pte"
        child = [sys.executable, __file__, program, "--child", "--threads", str(options.threads)]
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append(etd_costs(program, options.threads, options.crowd))
            theirs.append(json.loads(subprocess.check_output(child, stderr=subprocess.DEVNULL).splitlines()[-1]))
        (cold, size, crowd), (peer_cold, peer_size) = min(ours), min(theirs)
        print(f"| {name} | {cold:.0f} | {peer_cold:.0f} | {size:.0f} | {peer_size:.0f} | {crowd:.2f} |", flush=True)
        times.append(cold / peer_cold)
        sizes.append(size / peer_size)
    mean = statistics.geometric_mean
    print(f"etd over ExecuTorch (geometric mean): {mean(times):.2f}x the time, {mean(sizes):.2f}x the memory")


if __name__ == "__main__":
    main()
