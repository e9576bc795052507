"""The api's process runs an HTTP server beside the tasks that follow Kafka."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
import uvicorn
from fastapi import FastAPI

from stream.errors import SurpriseError
from stream.runtime.service import Service, alongside
from stream.services.api.app import create_app
from stream.services.api.backend import Backend
from stream.services.worker.tuning import tune_for_batches
from stream.settings import Settings
from stream.settings.deployment import is_loopback, join_address

# Requests in progress may finish, within the time that a service has to stop.
_GRACE_SECONDS = 21

logger = structlog.get_logger()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The service's own handlers stay.


async def run_api(service: Service) -> None:
    # A query's thread waits this long for the sink's thread at each row. Python's default is ten times more.
    sys.setswitchinterval(0.0005)
    app = create_app(service)
    # It serves from the start, so that its probes can say what it is waiting for.
    with listen(service.settings) as listener:
        async with alongside() as tasks:
            serving = tasks.create_task(_serve(service, app, listener))
            async with service.connected() as deployment:
                backend = Backend(service, deployment)
                tune_for_batches()
                async with alongside(backend.run()):
                    app.state.backend = backend
                    await serving


async def _serve(service: Service, app: FastAPI, listener: socket.socket) -> None:
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config)

    async def stop_with_the_service() -> None:
        await service.stopping.wait()
        server.should_exit = True

    async with alongside(stop_with_the_service()):
        await server.serve([listener])


def listen(settings: Settings) -> socket.socket:
    host, port = settings.api_host, settings.api_port
    if not (settings.api_tokens or is_loopback(host)):
        raise SurpriseError(
            f"api_host is {host!r}, where others could read every tenant's episodes; set api_tokens, as in "
            """SURPRISE_API_TOKENS='{"default": "<token>"}', or leave api_host at 127.0.0.1"""
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        problem = f"cannot serve on {host}:{port}: {error.strerror}; choose another api_port or api_host"
        raise SurpriseError(problem) from None
    logger.info("listening", url=f"http://{join_address(host, listener.getsockname()[1])}")
    return listener
