"""What every Kafka client of ours is given, and how it is started and stopped."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from stream.settings import Settings

# Longer than this without an answer is an outage.
PATIENCE_SECONDS = 15

_CLOSE_SECONDS = 2
_Client = TypeVar("_Client", bound=Any)


def client_options(settings: Settings) -> dict[str, Any]:
    """Arguments for an aiokafka producer, consumer or admin client."""
    return {
        "bootstrap_servers": [server.strip() for server in settings.kafka.split(",")],
        "client_id": "surprise-stream",
        "request_timeout_ms": PATIENCE_SECONDS * 1000,
    }


@asynccontextmanager
async def started(client: _Client) -> AsyncIterator[_Client]:
    """A producer or consumer that neither starts nor stops for ever while the broker is away."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await client.start()
        yield client
    finally:
        await _stop(client)


async def _stop(client: Any) -> None:
    with suppress(TimeoutError, KafkaError):
        async with asyncio.timeout(_CLOSE_SECONDS):
            await client.stop()
    if isinstance(client, AIOKafkaProducer):
        # An idempotent producer retries without end, and catches the first cancellation.
        sender = client._sender.sender_task
        while sender and not sender.done():
            sender.cancel()
            await asyncio.wait([sender], timeout=0.1)
        await client.client.close()
    else:
        await client._client.close()
