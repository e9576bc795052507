"""The time formats that created_at accepts, and the names of days."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from stream.schema.decoding import field_error

# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 1e11
# Eight digits are a compact date, not a day in 1970.
_EPOCH_TEXT = re.compile(r"\d{9,}(\.\d+)?")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY = re.compile(r"[1-8]\d{3}-\d\d-\d\d")
_LEAP_SECOND = re.compile(r"(?<=\d\d:\d\d):60")


def parse_time(given: str | float) -> datetime:
    """Parse RFC 3339, or epoch seconds or milliseconds, to UTC. A time without a zone is UTC."""
    try:
        moment = _from_text(given) if isinstance(given, str) else _from_epoch(given)
    except (ValueError, OverflowError, OSError):
        raise field_error("created_at", f"{given!r:.60} is not a time") from None
    # Go, .NET and others write the year 1 or -1 for a time that was never set.
    if moment.year < 1970:
        raise field_error("created_at", f"{given!r:.60} is before 1970")
    return moment


def parse_day(given: str, today: date) -> date:
    """Parse `today`, `yesterday` or YYYY-MM-DD. Raise ValueError for anything else."""
    text = given.strip().lower()
    if text in _DAYS_AGO:
        return today - timedelta(days=_DAYS_AGO[text])
    if _DAY.fullmatch(text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    raise ValueError(f"{given!r:.60} is not a day; give today, yesterday or YYYY-MM-DD")


def _from_text(given: str) -> datetime:
    text = given.strip().upper()
    if ":" not in text and _EPOCH_TEXT.fullmatch(text):
        return _from_epoch(float(text))
    moment = datetime.fromisoformat(_LEAP_SECOND.sub(":59", text) if ":60" in text else text)
    if moment.tzinfo is UTC:
        return moment
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _from_epoch(number: float) -> datetime:
    return datetime.fromtimestamp(number / 1000 if number >= _MILLISECONDS_FROM else number, UTC)
