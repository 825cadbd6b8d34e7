#!/usr/bin/env python3
"""Run the GPU's tactic tests under compute-sanitizer's memcheck and racecheck.

Each process takes a share of the tests, in an order that is mixed, so that a run cut short by --seconds has still seen
every kind of kernel. Most of the time goes into compiling, unless KILN_CACHE_DIR names a cache that the tests filled.
The exit status is 0 if every test ran and was clean, 1 after a finding or a failure, and 3 if only time ran out.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ["memcheck", "racecheck"]
GRACE_SECONDS = 10
CLEAN_LINES = ("COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors", "RACECHECK SUMMARY: 0 hazards")
MARK = "========= "


@dataclass
class Share:
    """A plugin of pytest, in the process that the sanitizer watches. It prints each test's name before its findings."""

    index: int
    count: int
    deadline: float

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        random.Random(0).shuffle(items)
        print(f"\ntests in all: {len(items)}", flush=True)
        items[:] = items[self.index :: self.count]

    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        if time.time() > self.deadline:
            return True
        print(f"\nstarting {item.nodeid}", flush=True)
        return None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            print(f"\n{report.outcome}: {report.nodeid} in {report.duration:.1f} s", flush=True)


def start(tool: str, share: Share, tests: list[str], log: Path) -> subprocess.Popen[bytes]:
    command = ["compute-sanitizer", f"--tool={tool}", "--print-limit=20", "--show-backtrace=no"]
    command += ["--max-connections=1000", "--launch-timeout=120"]  # By default, only 10 can start at once.
    if tool == "racecheck":
        command += ["--kernel-name-exclude", "kns=cudnn"]  # It reports hazards inside NVIDIA's own attention.
    command += [sys.executable, __file__, "--share", json.dumps(vars(share)), "--", *tests]
    with log.open("ab") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)


def finish(process: subprocess.Popen[bytes], deadline: float) -> bool:
    """Returns whether it failed. A test that is still running well after the deadline is ended."""
    try:
        return process.wait(max(0, deadline + GRACE_SECONDS - time.time())) != 0
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return False


def summarize(tool: str, logs: list[Path], crashed: int) -> tuple[bool, bool]:
    """Returns whether all was clean, and whether every test ran."""
    total = passed = 0
    problems, test = [], ""
    for line in (line for log in logs for line in log.read_text(errors="replace").splitlines()):
        if line.startswith("tests in all: "):
            total = int(line.split()[-1])
        elif line.startswith("starting "):
            test = line.split("::")[-1]
        elif line.startswith("passed: "):
            passed += 1
        elif line.startswith(("failed: ", "skipped: ")):
            problems.append(line)
        elif (said := line.partition(MARK)[2]).strip() and not said.startswith(CLEAN_LINES):
            problems.append(f"{test}: {said}")
    print(f"{tool}: {passed} of {total} tests passed; {len(problems)} lines of findings; {crashed} processes failed")
    for problem in problems[:20]:
        print(" ", problem[:200])
    return not problems and not crashed, 0 < passed == total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tests", nargs="*", default=[str(ROOT / "tests/test_cuda_tactics.py")], help="for pytest")
    parser.add_argument("--tool", choices=TOOLS, help="only this one; otherwise both run side by side")
    parser.add_argument("--seconds", type=float, default=3600, help="after which no test is started")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes in all")
    parser.add_argument("--logs", type=Path, default=ROOT / "build", help="a folder for TOOL.log")
    parser.add_argument("--share", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.share:
        arguments = ["-q", "--tb=short", "--capture=no", "-p", "no:cacheprovider", *given.tests]
        status = pytest.main(arguments, [Share(**given.share)])
        return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status
    if not shutil.which("compute-sanitizer"):
        sys.exit("compute-sanitizer was not found; put the CUDA toolkit's bin folder on the PATH")

    tools = [given.tool] if given.tool else TOOLS
    count, deadline = max(1, given.jobs // len(tools)), time.time() + given.seconds
    given.logs.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KILN_CACHE_DIR"] = os.environ.get("KILN_CACHE_DIR") or f"{folder}/cache"
        logs = {tool: [Path(folder, f"{tool}-{i}.log") for i in range(count)] for tool in tools}
        processes = {
            tool: [start(tool, Share(i, count, deadline), given.tests, log) for i, log in enumerate(logs[tool])]
            for tool in tools
        }
        try:
            for tool in tools:
                crashed = sum(finish(process, deadline) for process in processes[tool])
                (given.logs / f"{tool}.log").write_bytes(b"".join(log.read_bytes() for log in logs[tool]))
                outcomes.append(summarize(tool, logs[tool], crashed))
        finally:
            for process in (process for tool in tools for process in processes[tool]):
                finish(process, deadline=0)
    clean, complete = map(all, zip(*outcomes, strict=True))
    return 1 if not clean else 0 if complete else 3


if __name__ == "__main__":
    sys.exit(main())
