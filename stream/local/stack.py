"""The whole system on one machine: Kafka, Redis and our services, as child processes."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer

import stream
from stream.errors import SurpriseError
from stream.local.process import ChildProcess
from stream.local.servers import START_SECONDS, LocalKafka, LocalRedis, require_free_port
from stream.runtime.deployment import operate
from stream.settings import Settings
from stream.terminal import tell

SERVICES = ("worker", "trainer", "consolidator", "api", "reflector")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def service_process(name: str, settings: Settings, log_path: Path) -> ChildProcess:
    # Whatever folder called `stream` the user's directory has, the child runs this one.
    path = os.pathsep.join(
        filter(None, [str(Path(stream.__file__).parents[1]), os.environ.get("PYTHONPATH")])
    )
    command = [sys.executable, "-P", "-m", "stream", name]
    return ChildProcess(name, command, log_path, settings.as_environment() | {"PYTHONPATH": path})


def wait_until_ready(service: ChildProcess) -> None:
    service.wait_for_log('"event": "ready"', START_SECONDS)


@contextmanager
def local_stack(
    settings: Settings, data_dir: Path, services: Sequence[str], say: Callable[[str], None]
) -> Iterator[list[ChildProcess]]:
    """Yield every process once all are ready. On leaving, stop the services and then the servers."""
    kafka_host, kafka_port = _address("kafka", f"//{settings.kafka}", 9092)
    redis_host, redis_port = _address("redis", settings.redis.get_secret_value(), 6379)
    if settings.redis_sentinels:
        raise SurpriseError("setting redis_sentinels: a local Redis has no Sentinels; unset it")
    kafka = LocalKafka(data_dir / "kafka", kafka_port, kafka_host)
    redis = LocalRedis(data_dir / "redis", redis_port, redis_host)
    require_free_port(kafka.name, kafka.host, kafka.port)
    if "api" in services and settings.api_port and not settings.api_tokens:
        require_free_port("the api", settings.api_host, settings.api_port)
    settings = settings.model_copy(update={"data_dir": data_dir.absolute()})
    processes = [
        service_process(name, _own_metrics_port(settings, rank), data_dir / f"{name}.log")
        for rank, name in enumerate(services)
    ]
    with ExitStack() as stack:
        say(f"Starting Redis on {redis.address} and Kafka on {kafka.address}.")
        stack.enter_context(redis)
        stack.enter_context(kafka)
        create_topics(settings)
        stack.callback(_stop_together, processes)
        if processes:
            say(f"Starting {', '.join(services)}.")
        for process in processes:
            process.start()
        for process in processes:
            wait_until_ready(process)
        yield [redis, kafka, *processes]


async def watch(processes: Sequence[ChildProcess]) -> NoReturn:
    """Raise SurpriseError as soon as one of the processes exits."""
    while True:
        for process in processes:
            if not process.is_running:
                raise process.failure(f"exited with code {process.exit_code}")
        await asyncio.sleep(0.2)


def create_topics(settings: Settings) -> None:
    operate(settings, lambda _: asyncio.sleep(0))  # Connecting creates them.


def _address(setting: str, url: str, default_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.hostname and not parts.password and parts.scheme in ("", "redis") and "," not in url:
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise SurpriseError(f"setting {setting}: a local server has one loopback address, and no password or TLS")


def _own_metrics_port(settings: Settings, rank: int) -> Settings:
    return settings.model_copy(
        update={"metrics_port": settings.metrics_port and settings.metrics_port + rank}
    )


def _stop_together(processes: Sequence[ChildProcess]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(ChildProcess.stop, processes))


def up(
    settings: Settings,
    services_only: Annotated[
        bool, typer.Option("--services-only", help="Only Kafka, Redis and the topics.")
    ] = False,
    data_dir: Annotated[
        Path | None, typer.Option(help="For data and logs; unset is your user data folder.")
    ] = None,
) -> None:
    """It prints `ready` once they are up."""
    data_dir = data_dir or settings.data_dir
    with (
        until_interrupted(),
        local_stack(settings, data_dir, () if services_only else SERVICES, tell) as processes,
    ):
        tell(f"Data and logs are in {data_dir}. Ctrl-C stops everything.")
        if data_dir != settings.data_dir:
            tell("Set SURPRISE_DATA_DIR to that folder, for `doctor` and `rebuild` to find the database.")
        if not services_only and settings.api_port:
            tell(f"The page is at {settings.local_page}")
        print("ready", flush=True)
        asyncio.run(watch(processes))


@contextmanager
def until_interrupted() -> Iterator[None]:
    """End the body quietly at the first signal. Ignore later ones, so that its clean-up finishes."""

    def interrupt(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in _SIGNALS:
        signal.signal(number, interrupt)
    with suppress(KeyboardInterrupt):
        yield
