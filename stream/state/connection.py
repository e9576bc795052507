"""The Redis client, and the names of keys."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from urllib.parse import quote

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from stream.errors import SurpriseError
from stream.settings import Settings

_PATIENCE_SECONDS = 10


@asynccontextmanager
async def open_redis(settings: Settings) -> AsyncIterator[Redis]:
    """It connects at first use. With Cluster, a call or script may touch only keys of one hash tag."""
    try:
        client = Redis.from_url(
            settings.redis.get_secret_value(),
            socket_timeout=_PATIENCE_SECONDS,
            socket_connect_timeout=_PATIENCE_SECONDS,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
    except ValueError:
        raise SurpriseError("setting redis: give a URL such as redis://127.0.0.1:6379/0") from None
    try:
        yield client
    finally:
        await client.aclose()


def key_prefix(settings: Settings, hash_tag: str | int) -> str:
    """The start of keys that Cluster keeps together."""
    return f"{settings.deployment_name}:{{{hash_tag}}}:"


@lru_cache(maxsize=16_384)
def key_part(name: str) -> str:
    """A user's name without the colons, braces and wildcards that mean something in a key or a pattern."""
    return quote(name, safe="")
