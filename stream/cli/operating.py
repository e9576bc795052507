"""Commands that act on a running system."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from stream.settings import Settings

if TYPE_CHECKING:
    from stream.services.deployment import Deployment

_Result = TypeVar("_Result")


def operate(settings: Settings, action: Callable[["Deployment"], Awaitable[_Result]]) -> _Result:
    """Connect, act and disconnect. An outage becomes a message."""
    from stream.services.deployment import open_deployment
    from stream.services.outages import run_command

    async def act() -> _Result:
        async with open_deployment(settings) as deployment:
            return await action(deployment)

    return run_command(act())
