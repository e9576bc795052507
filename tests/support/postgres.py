"""A local PostgreSQL server, for tests and benchmarks of the database that several replicas share."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from stream.errors import SurpriseError
from stream.local import programs
from stream.local.servers import LOOPBACK, LocalServer, loopback_ip

POSTGRES_VERSION = "18.6"
_USER = "surprise"


class LocalPostgres(LocalServer):
    """It trusts every local client."""

    _ready_line = "database system is ready to accept connections"

    def __init__(self, data_dir: Path, port: int, host: str = LOOPBACK) -> None:
        super().__init__("PostgreSQL", data_dir, port, host)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{_USER}@{self.address}/{database}"

    def stop(self, grace_seconds: float = 20) -> None:
        # On SIGTERM it would wait for its clients to leave.
        if self.is_running:
            os.kill(self.pid, signal.SIGINT)
        super().stop(grace_seconds)

    def _prepare(self) -> list[str | Path]:
        folder, data = programs.conda_package("postgresql", POSTGRES_VERSION) / "bin", self.data_dir / "data"
        # It refuses to run as root. In a user namespace of its own it has another id and no privileges.
        launcher = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        if not (data / "PG_VERSION").exists():
            options = [
                "--username",
                _USER,
                "--auth",
                "trust",
                "--encoding",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ]
            made = subprocess.run(
                [*launcher, folder / "initdb", *options, data], capture_output=True, text=True
            )
            if made.returncode:
                shutil.rmtree(data, ignore_errors=True)
                raise SurpriseError(f"Cannot make a database in {data}: {made.stderr}")
        address = ["-h", loopback_ip(self.name, self.host), "-p", str(self.port), "-k", ""]
        return [*launcher, folder / "postgres", "-D", data, *address]
