"""Every fixture, with the passes on and off, on the cpu plugin, and under each instruction set."""

import contextlib
import functools
import platform
from pathlib import Path

import pytest
from harness import EMULATED, Case, Daemon


def other_isas():
    """Those that this machine has, besides the one that `--backend cpu` uses by default."""
    if EMULATED or platform.machine() == "aarch64":
        return ["c"]
    flags = Path("/proc/cpuinfo").read_text().split()
    return [isa for isa, flag in [("c", "avx2"), ("avx2", "avx512f")] if flag in flags]


def runs():
    isas = other_isas()
    for case in Case.all():
        own = {"options": [], **case.spec}
        unplanned = {**own, "plan_has": [], "plan_lacks": []}
        variants = {"default": own, "no-optimise": {**unplanned, "options": [*own["options"], "--no-optimise"]}}
        if "--backend" not in own["options"] and "error" not in own:
            cpu = {**unplanned, "options": [*own["options"], "--backend", "cpu"]}
            variants |= {"cpu": cpu} | {f"isa-{isa}": {**cpu, "isa": isa} for isa in isas}
        variants |= {"-".join(word.lstrip("-") for word in run["options"]): run for run in own.get("also", [])}
        for name, run in variants.items():
            yield pytest.param(case, run, id=f"{case.name}:{name}")


@pytest.fixture(scope="module")
def capped():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda isa: stack.enter_context(Daemon(env={"ETD_ISA": isa})))


@pytest.mark.parametrize(("case", "run"), list(runs()))
def test_fixture(case, run, daemon, capped, need, tmp_path):
    need(*run.get("needs", []))
    if "isa" in run:
        daemon = capped(run["isa"])
    command = [*case.command(tmp_path), *run["options"]]
    if "error" in run:
        assert run["error"] in daemon.fails(*command)
        return
    daemon.ok(*command)
    case.check(tmp_path)
    if run.get("plan_has") or run.get("plan_lacks"):
        methods = daemon.json("inspect", *case.program(), *run["options"])["methods"]
        steps = [(step["backend"], op) for method in methods for step in method["plan"] for op in step["ops"]]
        plan = {name for backend, op in steps for name in (op, f"{backend}/", f"{backend}/{op}")}
        assert set(run.get("plan_has", [])) <= plan, steps
        assert not set(run.get("plan_lacks", [])) & plan, steps
