"""Make the table of docs/performance.md: report.py DIR RACE.json --core-gflops G [--threads N].

RACE.json is what `race.py DIR --json` wrote, and G is what limits.c prints. A model's arithmetic is counted as
direct convolution, padding included, so a share of the peak can pass 100%.
"""

import argparse
import json
import subprocess
from pathlib import Path

from race import ETCTL, daemon


def gflop(program: Path) -> float:
    reply = json.loads(subprocess.check_output([ETCTL, "inspect", program, "--json"]))
    return sum(step["flops"] for step in reply["methods"][0]["plan"]) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("race", type=Path)
    parser.add_argument("--core-gflops", type=float, required=True)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    table = json.loads(options.race.read_text())
    ours = [runner for runner in next(iter(table.values())) if runner.startswith("etd:")]
    heads = ["Model", "Fastest peer", *ours, "Share of the FMA peak"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    with daemon(True):
        for name, row in table.items():
            ms = {runner: result["ms"] for runner, result in row.items()}
            peer = min(ms.keys() - ours, key=ms.__getitem__)
            cells = [f"{ms[runner]:.1f} ms, {ms[peer] / ms[runner]:.2f}x" for runner in ours]
            rate = gflop(options.folder / name / f"{ours[0].split(':')[1]}.pte") / ms[ours[0]] * 1e3
            share = rate / (options.core_gflops * options.threads)
            print(f"| {name} | {ms[peer]:.1f} ms, {peer} |", " | ".join(cells), f"| {share:.0%} |")


if __name__ == "__main__":
    main()
