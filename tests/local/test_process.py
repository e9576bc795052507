import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from stream.errors import SurpriseError
from stream.local.process import ChildProcess

REPO = Path(__file__).resolve().parents[2]
WAITS = "import signal; print('up', flush=True); signal.pause()"
IGNORES_SIGTERM = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); " + WAITS
HAS_A_CHILD = f"""
import pathlib, sys
from stream.local.process import ChildProcess
child = ChildProcess("child", [sys.executable, "-c", {IGNORES_SIGTERM!r}], pathlib.Path(sys.argv[1]))
child.start()
child.wait_for_log("up", 30)
{WAITS}
"""


def python(code, folder):
    command = [sys.executable, "-c", code, folder / "inner.log"]
    return ChildProcess("python", command, folder / "python.log", cwd=REPO)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("code", "ending"), [(WAITS, signal.SIGTERM), (IGNORES_SIGTERM, signal.SIGKILL)])
def test_stop_kills_only_after_the_grace_time(code, ending, tmp_path):
    with python(code, tmp_path) as child:
        child.wait_for_log("up", 30)
        assert os.getsid(child.pid) != os.getsid(0)
        child.stop(grace_seconds=0.5)
        assert child.exit_code == -ending


def test_nothing_outlives_a_killed_parent(tmp_path):
    with python(HAS_A_CHILD, tmp_path) as parent:
        parent.wait_for_log("up", 30)
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert descendants
        parent.kill()
    deadline = time.monotonic() + 10
    while any(map(is_alive, descendants)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_child_outlives_the_thread_that_started_it(tmp_path):
    child = python(WAITS, tmp_path)
    with ThreadPoolExecutor() as pool:
        pool.submit(child.start).result()
    child.wait_for_log("up", 30)
    child.stop()
    assert child.exit_code == -signal.SIGTERM


def test_the_log_tail_is_of_the_latest_run(tmp_path):
    child = python("import os; print(os.getpid())", tmp_path)
    for _ in range(2):
        child.start()
        assert child.wait(30) == 0
    assert child.log_tail() == str(child.pid)


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(SurpriseError, match=r"Cannot start ghost.*absent"):
        ChildProcess("ghost", [tmp_path / "absent"], tmp_path / "log").start()
