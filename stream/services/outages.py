"""Errors that mean a server is away or refusing: services wait them out, and commands report them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiokafka.errors import KafkaError
from redis.exceptions import RedisClusterException, RedisError

from stream.errors import SurpriseError

OUTAGES = (KafkaError, RedisError, RedisClusterException, TimeoutError, ConnectionError)

_Result = TypeVar("_Result")


def describe_outage(error: BaseException) -> str:
    if isinstance(error, RedisError | RedisClusterException):
        return f"Redis: {error}"
    return f"Kafka: {str(error) or 'no answer in time'}"


def run_command(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a command's work, turning an outage into a message."""
    try:
        return asyncio.run(work)
    except BrokenPipeError:
        raise
    except OUTAGES as error:
        raise SurpriseError(
            f"{describe_outage(error)}\n`surprise-stream doctor` checks the connections, "
            "and `surprise-stream up` starts local servers."
        ) from None
