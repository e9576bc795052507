"""The spellings of created_at."""

import re
from datetime import UTC, datetime

from stream.events.decoding import field_error

# As seconds this is the year 5138, and as milliseconds 1973.
_MILLISECONDS_FROM = 1e11
# Eight digits are a compact date, not a day in 1970.
_EPOCH_TEXT = re.compile(r"\d{9,}(\.\d+)?")


def parse_time(given: str | float) -> datetime:
    """RFC 3339, or epoch seconds or milliseconds, as UTC. No zone means UTC."""
    try:
        if isinstance(given, str):
            text = given.strip().upper()
            if not _EPOCH_TEXT.fullmatch(text):
                moment = datetime.fromisoformat(text)
                return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        number = float(given)
        return datetime.fromtimestamp(number / 1000 if number >= _MILLISECONDS_FROM else number, UTC)
    except (ValueError, OverflowError, OSError):
        raise field_error("created_at", f"{given!r} is not a time") from None
