"""Structured logs on standard error: JSON lines, or a readable form on a terminal."""

import logging
import sys
from typing import Any

import structlog

from stream.settings import Settings

# They report every retry of an outage, which we report once, with its cause.
_CHATTY = ("aiokafka", "faust", "mode", "httpx", "asyncio", "stream.kafka.chunked_faust")


def configure_logs(service: str, settings: Settings) -> None:
    def name_service(_: Any, __: str, event: structlog.typing.EventDict) -> structlog.typing.EventDict:
        return {**event, "service": service}

    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        name_service,
    ]
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        [*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
    for name in _CHATTY:
        # Never their debug level, at which they print requests, credentials included.
        logging.getLogger(name).setLevel(logging.INFO if settings.log_level == "debug" else logging.CRITICAL)
