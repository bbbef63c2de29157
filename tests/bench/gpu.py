"""The vulkan plugin against ncnn and PyTorch's eager CUDA, host to host: gpu.py DIR, with models.py's exports.

Fails if an answer is wrong, or if a peer that ran is faster on any model.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from models import MODELS


def eager_cuda_ms(name: str) -> float:
    if not torch.cuda.is_available():
        return float("inf")
    model, sample = MODELS[name]()
    model = model.eval().cuda()
    times = []
    for _ in range(60):
        start = time.perf_counter()
        model(sample.cuda()).cpu()
        times.append(time.perf_counter() - start)
    return statistics.median(times[10:]) * 1e3


def main(folder: Path) -> bool:
    race, figures = Path(__file__).with_name("race.py"), folder / "gpu.json"
    runners = ["--runners", "etd:vulkan", "ncnn-vulkan"]
    subprocess.run([sys.executable, str(race), str(folder), *runners, "--json", str(figures)], check=True)
    ahead = True
    for name, row in json.loads(figures.read_text()).items():
        own, ncnn, cuda = row["etd:vulkan"]["ms"], row["ncnn-vulkan"]["ms"], eager_cuda_ms(name)
        print(f"{name}: etd {own:.2f} ms, ncnn {ncnn:.2f} ms, eager CUDA {cuda:.2f} ms (inf: wrong or not run)")
        ahead &= own < min(ncnn, cuda)
    return ahead


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit(not main(Path(sys.argv[1])))
