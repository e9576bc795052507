"""`demo` and `up`, as a user runs them."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from stream.local.servers import free_port
from stream.settings import Settings
from tests.support.system import ROOT, run_cli

pytestmark = pytest.mark.server


@pytest.fixture
def own_ports():
    return Settings(kafka=f"127.0.0.1:{free_port()}", redis=f"redis://127.0.0.1:{free_port()}", api_port=0)


def test_demo_prints_the_top_surprises(own_ports):
    result = run_cli("demo", settings=own_ports)
    assert result.returncode == 0, result.stderr
    assert "Top surprises" in result.stdout
    assert "episodes were key moments" in result.stdout
    assert "replaces “My budget is 1500 euros.”" in result.stdout and "Tr4in" not in result.stdout


def test_up_says_ready_and_leaves_nothing_behind(own_ports, tmp_path):
    command = [sys.executable, "-m", "stream", "up", "--services-only", "--data-dir", tmp_path]
    with subprocess.Popen(
        command, env=os.environ | own_ports.as_environment(), cwd=ROOT, stdout=subprocess.PIPE
    ) as up:
        try:
            assert up.stdout.readline() == b"ready\n"
            children = psutil.Process(up.pid).children(recursive=True)
            sockets = [
                each for child in children for each in child.net_connections() if each.status == "LISTEN"
            ]
            assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
            assert "no baseline yet" in run_cli("baseline", "list", settings=own_ports).stderr
        finally:
            up.send_signal(signal.SIGTERM)
    assert up.returncode == 0
    assert not [child for child in children if child.is_running()]


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run_cli("up", "--kafka", f"127.0.0.1:{port}", "--data-dir", tmp_path)
    assert result.returncode == 1
    assert f"port {port} is already in use" in result.stderr
    assert "Traceback" not in result.stderr
