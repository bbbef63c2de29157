"""The daemon's life: its socket, signals, service manager and workers."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import BUILD, ETD, PATIENCE
from wire import WITH_PROBE, Client, Refused, model, until, write_scale


def etd(*words):
    return subprocess.run([ETD, *words], capture_output=True, text=True, timeout=PATIENCE)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_command_line(tmp_path):
    config = tmp_path / "etd.json"
    assert etd("--sock-it").returncode == etd("extra").returncode == 2
    assert f"{config}: No such file" in etd("--config", config, "--check").stderr
    config.write_text('{"quotas": {"contexts": "many"}}')
    refused = etd("--config", config, "--socket", tmp_path / "socket")
    assert refused.returncode == 1 and "quotas: contexts: expected a number" in refused.stderr
    assert list(tmp_path.iterdir()) == [config]
    config.write_text("{}")
    assert etd("--config", config, "--check").returncode == 0


def test_a_stale_socket_is_replaced_and_nothing_else(start_daemon):
    daemon = start_daemon()
    assert "another daemon" in etd("--config", daemon.config, "--socket", daemon.socket).stderr
    assert "not a socket" in etd("--config", daemon.config, "--socket", daemon.config).stderr
    assert Client(daemon).status()["pid"] == daemon.process.pid
    daemon.process.kill()
    daemon.process.wait()
    assert daemon.socket.exists()
    daemon.start()
    assert Client(daemon).status()["pid"] == daemon.process.pid
    daemon.stop()
    assert daemon.process.returncode == 0 and not daemon.socket.exists()


def test_workers_die_with_the_daemon(start_daemon):
    daemon = start_daemon(WITH_PROBE)
    client = Client(daemon)
    context = client.open_probe()
    context.start_probe("SLEEP", 1000 * 1000)
    client.await_running()
    (worker,) = daemon.workers()
    daemon.process.kill()
    until(lambda: is_gone(worker))


def test_sigterm_lets_calls_finish(start_daemon):
    daemon = start_daemon(WITH_PROBE)
    client = Client(daemon)
    running, waiting = client.open_probe(), client.open_probe()
    waiting.probe("ECHO")
    running.start_probe("SLEEP", 500)
    client.await_running()
    waiting.start_probe("ECHO", 7)
    daemon.process.terminate()
    assert (running.finish()[1], waiting.finish()[1]) == (500, 7)
    assert daemon.process.wait(PATIENCE) == 0
    with pytest.raises(Refused, match="REOPEN: .*stopped with the daemon"):
        running.probe("ECHO")


def test_sigterm_does_not_wait_for_ever(start_daemon):
    daemon = start_daemon({**WITH_PROBE, "shutdown_seconds": 0.1})
    client = Client(daemon)
    context = client.open_probe()
    context.start_probe("SLEEP", 1000 * 1000)
    client.await_running()
    daemon.process.terminate()
    with pytest.raises(Refused, match="did not stop within 0.1 s"):
        context.finish()


def test_a_crash_is_explained_and_counted(start_daemon):
    daemon = start_daemon(WITH_PROBE)
    client = Client(daemon)
    bystander = client.open(model("counter"))
    with pytest.raises(Refused, match=r"REOPEN: .*signal 11 \(Segmentation fault\) during a call"):
        client.open_probe().probe("CRASH")
    assert bystander.run([2]) == [2] and client.open_probe().probe("ECHO", 3) == 3
    assert client.status()["worker_crashes"] == 1
    assert "of model.pte was killed by signal 11" in daemon.log


def test_a_load_that_hangs(start_daemon):
    client = Client(start_daemon({**WITH_PROBE, "load_seconds": 0.3}, {"PROBE_HANG_IN_LOAD": "1"}))
    with pytest.raises(Refused, match="did not load the program within 0.3 s"):
        client.open_probe()


def test_a_worker_that_lost_its_device_is_not_used_again(start_daemon):
    client = Client(start_daemon(WITH_PROBE))
    context = client.open_probe()
    with pytest.raises(Refused, match="DEVICE: .*the device was lost"):
        context.probe("LOSE_DEVICE")
    assert client.open_probe().probe("ECHO", 1) == 1
    assert client.status()["loads"] == 2


def test_reload(start_daemon, tmp_path):
    daemon = start_daemon()
    client, base = Client(daemon), json.loads(daemon.config.read_text())
    counter = client.open(model("counter"))

    def reload(text, logged):
        count = daemon.log.count(logged)
        daemon.config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.log.count(logged) > count)

    good = {**base, "models": {"m": {"path": str(write_scale(tmp_path / "m.pte", 3))}}}
    reload(json.dumps(good), "reloaded")
    assert client.open("m").factor() == 3
    reload('{"modles": {}}', "keeping the old configuration")
    assert "unknown key 'modles'" in daemon.log and client.open("m").factor() == 3
    assert client.status()["loads"] == 2
    reload(json.dumps({**base, **WITH_PROBE}), "reloaded")
    with pytest.raises(Refused, match="NOT_FOUND"):
        client.open("m")
    assert client.open_probe().probe("ECHO", 4) == 4 and counter.run([1]) == [1]


def test_an_idle_daemon_and_its_workers_never_wake(start_daemon):
    daemon = start_daemon()
    context = Client(daemon).open(model("work"))
    context.run([1] * 192)

    def wakings():
        tasks = [
            task for pid in [daemon.process.pid, *daemon.workers()] for task in Path(f"/proc/{pid}/task").iterdir()
        ]
        return [(task / "status").read_text().partition("voluntary_ctxt")[2] for task in tasks]

    def sleeps():
        before = wakings()
        time.sleep(0.6)
        return wakings() == before

    assert any(sleeps() for _ in range(10))


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="needs systemd's tools")
def test_socket_activation_readiness_and_watchdog(start_daemon):
    daemon = start_daemon()
    if b"sd_notify" not in ETD.read_bytes():
        pytest.skip("built without libsystemd")
    activated = SimpleNamespace(socket=daemon.folder / "activated")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(daemon.folder / "notify"))
        manager.settimeout(PATIENCE)
        words = ["systemd-socket-activate", "-l", activated.socket, "-E", f"NOTIFY_SOCKET={daemon.folder}/notify"]
        words += ["-E", "WATCHDOG_USEC=400000", ETD, "--config", daemon.config, "--socket", daemon.folder / "unused"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "Listening" in process.stderr.readline()
                assert Client(activated).open(model("counter")).run([2]) == [2]
                assert [manager.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
            finally:
                process.terminate()
            until(lambda: manager.recv(100) == b"STOPPING=1")
    assert process.returncode == 0 and activated.socket.exists() and not (daemon.folder / "unused").exists()


def test_a_socket_from_androids_init(start_daemon):
    daemon = start_daemon()
    passed = SimpleNamespace(socket=daemon.folder / "passed")
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(passed.socket))
        env = {**os.environ, "ANDROID_SOCKET_etd": str(bound.fileno())}
        words = [ETD, "--config", daemon.config, "--socket", daemon.folder / "unused"]
        with subprocess.Popen(words, env=env, pass_fds=[bound.fileno()], stderr=subprocess.PIPE, text=True) as process:
            try:
                until(lambda: "listening" in process.stderr.readline())
                assert Client(passed).status()["pid"] == process.pid
            finally:
                process.terminate()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's tools")
def test_the_units_are_valid_and_hardened(tmp_path):
    source = Path(__file__).parents[2] / "systemd"
    unit = tmp_path / "etd.service"
    unit.write_text((source / "etd.service.in").read_text().replace("@bindir@", str(BUILD / "daemon")))
    shutil.copy(source / "etd.socket", tmp_path)
    for words in (["verify", "--man=no"], ["security", "--offline=true", "--threshold=20"]):
        done = subprocess.run(["systemd-analyze", *words, unit], capture_output=True, text=True)
        assert done.returncode == 0 and "etd." not in done.stderr, done.stdout + done.stderr
