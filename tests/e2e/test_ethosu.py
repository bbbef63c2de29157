"""The ethosu plugin's settings and refusals, and its driver path against tests/doubles/ethosu/driver.c."""

import struct

import pytest
from harness import BUILD, Case

FIELDS = ["config", "sram_size", "trouble", "created", "submitted", "sram_used"]
HEALTHY, FAULTING, HANGING, NO_MEMORY, OTHER_DRIVER = range(5)
NETWORK, RESIZES, GATHER = "ethosu/network-u65-256", "ethosu/only-u85-256", "ethosu/gather-u85-256"
WITH_RESIZE = {RESIZES, "ethosu/windows-u85-512"}  # which the driver refuses
CASES = [case for case in Case.all() if case.name.startswith("ethosu/") and case.name not in WITH_RESIZE]


class Device:
    """The file that stands for a device node."""

    def __init__(self, path, npu, sram_size):
        self.path = path
        with open(path, "wb") as file:
            file.truncate(64 << 20)
        product, macs = npu.split("-")[-2:]
        self["config"] = ["u55", "u65", "u85"].index(product) << 28 | int(macs).bit_length() - 1
        self["sram_size"] = sram_size

    def __setitem__(self, field, value):
        with open(self.path, "r+b") as file:
            file.seek(4 * FIELDS.index(field))
            file.write(struct.pack("<I", value))

    def __getitem__(self, field):
        with open(self.path, "rb") as file:
            return struct.unpack_from("<I", file.read(64), 4 * FIELDS.index(field))[0]


@pytest.fixture
def board(start_daemon, tmp_path):
    def start(npu, sram_size=0):
        device = Device(tmp_path / "accel0", npu, sram_size)
        directories = [str(BUILD / "tests/doubles/ethosu"), str(BUILD / "plugins")]
        settings = {"ethosu": {"device": str(device.path)}}
        return start_daemon({"plugin_directories": directories, "plugins": settings}), device

    return start


def plugin_of(daemon):
    return next(plugin for plugin in daemon.json("backends")["backends"] if plugin["name"] == "ethosu")


def run_and_check(daemon, case, out):
    daemon.ok(*case.command(out))
    case.check(out)


def test_the_model_says_what_it_is(daemon):
    assert plugin_of(daemon)["software"]
    assert "functional model" in plugin_of(daemon)["device"]
    assert "functional model" in daemon.ok("inspect", Case(NETWORK).model)


def test_the_model_can_stand_for_one_npu(start_daemon, tmp_path):
    daemon = start_daemon({"plugins": {"ethosu": {"npu": "ethos-u85-256"}}})
    run_and_check(daemon, Case(GATHER), tmp_path)
    message = daemon.fails(*Case(NETWORK).command(tmp_path))
    assert "compiled for ethos-u65-256, but the NPU here is ethos-u85-256" in message


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"npu": "ethos-u99"}, "npu is 'ethos-u99'"),
        ({"timeout_ms": "soon"}, "timeout_ms is 'soon'"),
        ({"device": "/dev/accel/no-such-node"}, "cannot open /dev/accel/no-such-node"),
    ],
)
def test_a_bad_setting_disables_the_plugin(start_daemon, tmp_path, settings, reason):
    daemon = start_daemon({"plugins": {"ethosu": settings}})
    assert reason in plugin_of(daemon)["reason"]
    assert reason in daemon.fails(*Case(NETWORK).command(tmp_path))


def test_missing_external_blocks_are_named(daemon):
    case = Case("ethosu/external-u55-256")
    assert "is missing" in daemon.fails("run", case.model, *case.inputs())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_fixtures_run_through_the_driver(board, tmp_path, case):
    daemon, device = board(case.name)
    run_and_check(daemon, case, tmp_path)
    assert device["submitted"] >= len(case.spec["calls"])


def test_a_device_is_described(board):
    daemon, device = board("u65-512", 96 << 10)
    assert plugin_of(daemon)["device"] == f"ethos-u65-512 at {device.path}, with 96 KiB of SRAM"
    assert not plugin_of(daemon).get("software")


def test_buffers_are_made_once_and_sram_is_used(board, tmp_path):
    daemon, device = board(NETWORK, 384 << 10)
    run_and_check(daemon, Case(NETWORK), tmp_path)
    assert (device["created"], device["submitted"]) == (3, 2)  # commands, constants and scratch, for two calls
    assert device["sram_used"] > 0


@pytest.mark.parametrize("npu", ["u65-512", "u85-256"])
def test_another_npu_is_refused(board, tmp_path, npu):
    daemon, device = board(npu)
    message = daemon.fails(*Case(NETWORK).command(tmp_path))
    assert f"compiled for ethos-u65-256, but the NPU here is ethos-{npu}" in message
    assert device["created"] == 0


@pytest.mark.parametrize(("trouble", "message"), [(FAULTING, "faulted or stalled"), (HANGING, "NPU timed out")])
def test_a_failed_job_is_an_error_and_the_next_one_runs(board, tmp_path, trouble, message):
    daemon, device = board(NETWORK)
    run_and_check(daemon, Case(NETWORK), tmp_path / "before")
    device["trouble"] = trouble
    assert message in daemon.fails(*Case(NETWORK).command(tmp_path))
    device["trouble"] = HEALTHY
    run_and_check(daemon, Case(NETWORK), tmp_path / "after")
    assert daemon.json("status")["worker_crashes"] == 0


@pytest.mark.parametrize(
    ("name", "trouble", "message"),
    [
        (NETWORK, NO_MEMORY, "refused a buffer: Cannot allocate memory"),
        (NETWORK, OTHER_DRIVER, "not a device of Linux's ethosu accel driver"),
        (RESIZES, HEALTHY, "has a RESIZE"),
    ],
)
def test_the_drivers_refusals_are_reported(board, tmp_path, name, trouble, message):
    daemon, device = board(name)
    device["trouble"] = trouble
    assert message in daemon.fails(*Case(name).command(tmp_path))
