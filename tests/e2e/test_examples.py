"""The C examples, and the commands that the README shows."""

import os
import re
import signal
import subprocess

import numpy as np
from harness import BUILD, PATIENCE, ROOT, Case

DECODER, DIGITS = Case("etctl/decoder"), Case("etctl/digits")


def start(daemon, *words, **options):
    env = {**os.environ, "ETD_SOCKET": str(daemon.socket)}
    return subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_classify(daemon):
    process = start(daemon, BUILD / "client/examples/classify", DIGITS.model, stdin=subprocess.PIPE)
    assert process.communicate(np.load(DIGITS.inputs()[0]).tobytes(), PATIENCE) == (b"class 7\n", b"")


def test_generate(daemon):
    calls = DECODER.spec["calls"]
    greedy = [np.load(DECODER.folder / call["outputs"][0]["file"])[0, -1].argmax() for call in calls]
    process = start(daemon, BUILD / "client/examples/generate", DECODER.model, str(len(calls)), "1", "9", "4")
    assert [int(token) for token in process.communicate(timeout=PATIENCE)[0].split()] == greedy


def test_generate_is_cancelled(start_daemon):
    """The interrupt is pending before the loop begins, so the test does not race it."""

    def interrupt():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        os.kill(os.getpid(), signal.SIGINT)

    words = [BUILD / "client/examples/generate", DECODER.model, "400", "1", "9", "4"]
    process = start(start_daemon(), *words, preexec_fn=interrupt)
    tokens, message = process.communicate(timeout=PATIENCE)
    assert (process.returncode, message) == (0, b"cancelled\n") and len(tokens.split()) <= 1


def test_readme_commands(daemon, tmp_path):
    """Runs each `console` block, and looks for the lines shown under each command. `sh` blocks download or install."""
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "client").symlink_to(ROOT / "client")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    lines = [line for block in blocks for line in block.splitlines()]
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    assert "etctl run" in script
    process = start(daemon, "bash", "-euo", "pipefail", "-c", script, cwd=tmp_path, text=True)
    printed, complaints = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, complaints
    assert not [line for line in lines if not line.startswith("$ ") and line not in printed], printed
