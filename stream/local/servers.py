"""Local Kafka and Redis servers, and the loopback ports that they listen on."""

import base64
import errno
import socket
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from filelock import FileLock, Timeout

from stream.errors import SurpriseError
from stream.local import programs
from stream.local.process import ChildProcess
from stream.settings.deployment import is_loopback, join_address

LOOPBACK = "127.0.0.1"

_handed_out: set[int] = set()

START_SECONDS = 180

# Relative to the data folder, so that no user's path has to survive Java's properties syntax.
_CONFIG_FILE = "server.properties"
_LOG_DIR = "topics"

SINGLE_NODE_PROPERTIES = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": (
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
    ),
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 2,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,  # A restart after a crash waits this out.
    "log.cleaner.dedupe.buffer.size": 32 * 1024 * 1024,
}

_JAVA_OPTIONS = (
    "-Xmx768m",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
)

_DEFAULTS = {"appendonly": "yes", "save": "", "maxmemory-policy": "noeviction"}


def free_port() -> int:
    """Return a loopback port that nothing listens on, and that this process was not given before."""
    while True:
        with socket.create_server((LOOPBACK, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def loopback_ip(name: str, host: str) -> str:
    """Return the address to bind for `host`. Local servers have no password, so it must be loopback."""
    if not is_loopback(host):
        raise SurpriseError(
            f"Cannot start {name} on {host!r}: local servers listen on loopback only. Use {LOOPBACK}."
        )
    return LOOPBACK if host.lower() == "localhost" else host


def require_free_port(name: str, host: str, port: int) -> None:
    """Raise unless the server called `name` could listen on this loopback address."""
    ip = loopback_ip(name, host)
    problem = f"Cannot start {name} on {join_address(host, port)}"
    if not 0 < port < 65536:
        raise SurpriseError(f"{problem}: a port is a number from 1 to 65535.")
    try:
        socket.create_server((ip, port), family=socket.AF_INET6 if ":" in ip else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SurpriseError(
                f"{problem}: port {port} is already in use. Stop what listens there, or choose another port."
            ) from error
        raise SurpriseError(f"{problem}: {error.strerror}.") from error


class LocalServer(ChildProcess, ABC):
    """A local server listens on loopback, keeps its data, settings and log in one folder, and can restart."""

    _ready_line: ClassVar[str]

    def __init__(self, name: str, data_dir: Path, port: int, host: str) -> None:
        self.data_dir = Path(data_dir).absolute()
        self.port = port
        self.host = host
        super().__init__(name, [], self.data_dir / f"{name.lower()}.log", cwd=self.data_dir)
        self._lock = FileLock(self.data_dir / f"{name.lower()}.lock", thread_local=False)

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)

    def start(self) -> None:
        """Return once clients can use the server."""
        require_free_port(self.name, self.host, self.port)
        try:
            self._claim_data_dir()
            self.command = self._prepare()
            super().start()
            self.wait_for_log(self._ready_line, START_SECONDS)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        super().kill()
        self._lock.release(force=True)

    @abstractmethod
    def _prepare(self) -> list[str | Path]:
        """Make the data folder ready, and return the command to run inside it."""

    def _claim_data_dir(self) -> None:
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout as error:
            raise SurpriseError(
                f"Another {self.name} is using {self.data_dir}. Stop it, or choose another data folder."
            ) from error
        except OSError as error:
            raise SurpriseError(f"Cannot keep {self.name}'s data in {self.data_dir}: {error}") from error


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class LocalKafka(LocalServer):
    """Runs one Kafka broker.

    `properties` override the broker's settings; the controller's listener is added to any `listeners`.

    `format_args` go to Kafka's storage tool when the data folder is new, such as `--add-scram`.
    `java_options` come after ours, so they win. Brokers of one cluster share a `cluster_id`.
    """

    _ready_line = "Kafka Server started"

    def __init__(
        self,
        data_dir: Path,
        port: int,
        host: str = LOOPBACK,
        properties: Mapping[str, object] | None = None,
        format_args: Sequence[str] = (),
        java_options: Sequence[str] = (),
        cluster_id: str | None = None,
    ) -> None:
        super().__init__("Kafka", data_dir, port, host)
        self.java_options = list(java_options)
        self.cluster_id = cluster_id or new_cluster_id()
        self.properties = dict(properties or {})
        self.format_args = list(format_args)

    def _prepare(self) -> list[str | Path]:
        java: list[str | Path] = [programs.java(), *_JAVA_OPTIONS, "-cp", programs.kafka_classpath()]
        java += self.java_options
        lines = [f"{key}={value}\n" for key, value in self._settings().items()]
        (self.data_dir / _CONFIG_FILE).write_text("".join(lines), encoding="latin-1")
        if not (self.data_dir / _LOG_DIR / "meta.properties").exists():
            self._format_storage(java)
        return [*java, "kafka.Kafka", _CONFIG_FILE]

    def _settings(self) -> dict[str, object]:
        controller = join_address(LOOPBACK, free_port())
        settings = {
            **SINGLE_NODE_PROPERTIES,
            "log.dirs": _LOG_DIR,
            "listeners": f"PLAINTEXT://{join_address(loopback_ip(self.name, self.host), self.port)}",
            "controller.quorum.voters": f"1@{controller}",
            **self.properties,
        }
        if "CONTROLLER://" not in str(settings["listeners"]):
            settings["listeners"] = f"{settings['listeners']},CONTROLLER://{controller}"
        return settings

    def _format_storage(self, java: list[str | Path]) -> None:
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self.cluster_id}", "-c", _CONFIG_FILE]
        command = [*java, "-XX:TieredStopAtLevel=1", *tool, *self.format_args]
        with ChildProcess(self.name, command, self.log_path, cwd=self.data_dir) as formatting:
            if formatting.wait(START_SECONDS) != 0:
                raise formatting.failure("could not format its data folder")


class LocalRedis(LocalServer):
    """A Redis that is append-only and never evicts. `options` set redis.conf directives, one value each."""

    _ready_line = "Ready to accept connections"

    def __init__(
        self, data_dir: Path, port: int, host: str = LOOPBACK, options: Mapping[str, object] | None = None
    ) -> None:
        super().__init__("Redis", data_dir, port, host)
        self.options = dict(options or {})

    @property
    def url(self) -> str:
        return f"redis://{self.address}/0"

    def _prepare(self) -> list[str | Path]:
        options = {"bind": loopback_ip(self.name, self.host), "port": self.port, **_DEFAULTS, **self.options}
        command: list[str | Path] = [programs.redis_server()]
        for directive, value in options.items():
            command += [f"--{directive}", str(value)]
        return command
