"""Run the unit and end-to-end tests of each build directory named, and add up the results."""

import collections
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree


def count(words: list[str], report: Path, build: str) -> collections.Counter[str]:
    report.unlink(missing_ok=True)
    env = {**os.environ, "ETD_BUILD": build, "PYTHONDONTWRITEBYTECODE": "1", "UBSAN_OPTIONS": "print_stacktrace=1"}
    status = subprocess.run(words, env=env).returncode
    results: collections.Counter[str] = collections.Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else []:
        tags = {child.tag for child in case}
        results["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1
    if status or not results:  # a runner that broke may have reported nothing
        results["failed"] = max(results["failed"], 1)
    return results


def main(builds: list[str]) -> int:
    results: collections.Counter[str] = collections.Counter()
    for build in builds:
        print(f"Testing {build}", flush=True)
        logs = Path(build, "meson-logs")
        meson = ["meson", "test", "-C", build, "--no-rebuild", "--print-errorlogs"]
        results += count(meson, logs / "testlog.junit.xml", build)
        workers = str(min(len(os.sched_getaffinity(0)), 8))
        pytest = [sys.executable, "-m", "pytest", "-q", "-rfEs", "-n", workers, f"--junitxml={logs / 'e2e.xml'}"]
        emulated = Path(build, "emulated")  # see scripts/test-aarch64
        results += count(pytest, logs / "e2e.xml", str(emulated) if emulated.exists() else build)
    if results["skipped"]:
        print(f"{results['skipped']} skipped")
    print(f"{results['passed']} passed, {results['failed']} failed")
    return 1 if results["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
