"""Truncated and corrupted programs run or get an error, and never crash a worker.

ETD_CORRUPTIONS sets how many are tried, and ETD_CASES names another folder of GROUP/CASE folders to damage.
"""

import os
import random
import shutil
from pathlib import Path

import pytest
from harness import FIXTURES, SANITIZER_MARKS, Case

BATCH = 100
COUNT = int(os.environ.get("ETD_CORRUPTIONS", 400))
AWKWARD = [0, 1, 2, 3, 7, 16, 17, 255, 256, 2**15, 2**16, 2**24, 2**31 - 1, 2**31, 2**40, 2**63 - 1, 2**63, -1, -2]


def damage(content, chance):
    if chance.random() < 0.1:
        return content[: chance.randrange(len(content))]
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        width = chance.choice([1, 2, 4, 4, 8])
        # Structure is mostly small numbers, so a place near a zero byte is seldom a weight.
        places = [chance.randrange(len(data) // width) * width for _ in range(8)]
        at = max(places, key=lambda place: 0 < data[place : place + 8].count(0) < 8)
        old = int.from_bytes(data[at : at + width], "little")
        new = chance.choice(
            [chance.choice(AWKWARD), old + chance.choice([-4, -1, 1, 4]), old ^ 1 << chance.randrange(8)]
        )
        data[at : at + width] = (new % 256**width).to_bytes(width, "little")
    return bytes(data)


@pytest.mark.parametrize("seed", range(COUNT // BATCH))
def test_corrupted(start_daemon, tmp_path, seed):
    daemon, chance = start_daemon(), random.Random(seed)
    specs = sorted(Path(os.environ.get("ETD_CASES", FIXTURES)).resolve().glob("*/*/case.json"))
    for number in range(BATCH):
        source = chance.choice(specs).parent
        case = Case(str(shutil.copytree(source, tmp_path / str(number))))
        victim = chance.choice([case.model, *sorted(case.folder.glob("*.ptd"))])
        victim.write_bytes(damage(victim.read_bytes(), chance))
        done = daemon.etctl(*case.command(case.folder / "out"), "--timeout", 5000)
        about = f"{case.folder}, from {source}: {done.stderr}{daemon.log[-6000:]}"
        assert done.returncode == 0 or (done.returncode == 1 and done.stderr.strip()), about
        assert not any(mark in daemon.log for mark in SANITIZER_MARKS), about
        assert "worker" not in done.stderr or daemon.json("status")["worker_crashes"] == 0, about
        shutil.rmtree(case.folder)
    assert daemon.json("status")["worker_crashes"] == 0, daemon.log[-6000:]
