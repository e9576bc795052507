"""`surprise-stream` in a process that is forked from one with the libraries loaded.

Importing them takes two to four seconds of CPU, and the tests start hundreds of services and commands.
tests/local and the chaos run's workers start theirs as users do.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from stream.local.process import ChildProcess

# Nothing here may define one service's metrics, or every service would have them.
_PRELOADED = [
    *("alembic.command", "fastapi", "httpx", "pytest", "rich.table", "typer", "uvicorn"),
    *("sklearn.cluster", "sklearn.linear_model", "sqlalchemy.dialects.postgresql"),
    *("stream.ingest.records", "stream.runtime.consumer", "stream.runtime.database", "tests.support.warm"),
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(_PRELOADED)


class Forked:
    """What ChildProcess uses of a Popen. `streams` are the paths of the standard input, output and error."""

    def __init__(self, arguments, environment, cwd, streams):
        self._process = _CONTEXT.Process(target=_main, args=(arguments, environment, cwd, streams))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=None):
        self._process.join(seconds)
        return self.poll()


class ForkedService(ChildProcess):
    def _spawn(self):
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        self.log_path.touch()
        self._log_start = self.log_path.stat().st_size
        streams = [Path(os.devnull), self.log_path, self.log_path]
        return Forked(self.command, os.environ | self._env, None, streams)


def run_forked(arguments, environment, stdin, cwd):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin or "")
        child = Forked(arguments, environment, cwd, streams)
        try:
            return subprocess.CompletedProcess(arguments, child.wait(), *map(Path.read_text, streams[1:]))
        finally:
            child.kill()


def _main(arguments, environment, cwd, streams):
    os.setsid()
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environment)
    sys.stdin = streams[0].open()
    for number, path in enumerate(streams[1:], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["surprise-stream", *arguments]

    from stream.cli.main import main

    main()
