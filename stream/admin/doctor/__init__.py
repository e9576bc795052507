"""The checks of a deployment, and what each reports. None changes anything."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

_MOST_NAMED = 6


class Finding(NamedTuple):
    """A finding is one result of a check.

    `fail` loses data or stops a service; `warn` costs speed or safety.
    """

    level: Literal["ok", "warn", "fail"]
    message: str
    fix: str = ""


Report = dict[str, list[Finding]]  # by check


def ok(message: str) -> Finding:
    return Finding("ok", message)


def warn(message: str, fix: str) -> Finding:
    return Finding("warn", message, fix)


def fail(message: str, fix: str) -> Finding:
    return Finding("fail", message, fix)


def from_message(message: str) -> Finding:
    """Make a failure from one of our error messages, which give the cause and then the fix."""
    cause, _, fix = message.partition("; ")
    return fail(cause, fix or "check that the server runs, and that the settings name it")


def listed(names: Iterable[object]) -> str:
    every = list(map(str, names))
    more = len(every) - _MOST_NAMED
    return ", ".join(every[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
