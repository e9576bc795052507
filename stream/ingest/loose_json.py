"""JSON of unknown shape: parsing it within limits, picking values from it, and cutting them to size."""

import json
from contextlib import suppress
from typing import Any

from stream.errors import RejectedError
from stream.schema.limits import MAX_NAME_LENGTH

# A bundle is a record that holds many episodes, such as a batch of spans or a transcript.
MAX_BUNDLE_BYTES = 32 * 1024 * 1024
MAX_BUNDLE_ITEMS = 50_000
# A bundle with more invalid parts than this is rejected once and whole.
MAX_FAULTS = 100
# Parsed JSON takes up to 100 bytes for each bracket and comma, however short its text is.
MAX_PUNCTUATION = 2_000_000
# Longer texts are cut, since their producer cannot be asked to shorten them.
MAX_ADAPTED_TEXT = 20_000

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def plain_json(value: Any) -> bytes:
    """Encode JSON. Half an emoji becomes `?`."""
    return _encode(value).encode(errors="replace")


def load_json(text: str | bytes) -> Any:
    """Parse JSON, in which a bare NaN or Infinity, as Python writes them, counts as absent."""
    return json.loads(text, parse_constant=lambda _: None)


def load_bundle(raw: bytes) -> Any:
    """Parse JSON leniently, so that half an emoji loses no batch. Raise ValueError or RecursionError."""
    return load_json(bundle_text(raw))


def bundle_text(raw: bytes) -> str:
    """Decode a bundle to text. Raise RejectedError if its JSON would fill the memory once parsed."""
    text = raw.decode("utf-8-sig", errors="replace")
    check_bundle(punctuation(text), MAX_PUNCTUATION, "brackets and commas")
    return text


def punctuation(text: str) -> int:
    """Count a text's brackets and commas, or return 0 if it is too short to have too many."""
    return 2 * (text.count("[") + text.count("{")) + text.count(",") if len(text) > 100_000 else 0


def unquoted(value: Any) -> Any:
    """Decode a text that was written as a JSON string, however often. Return any other value as it is."""
    with suppress(ValueError):
        while isinstance(value, str) and value.startswith('"'):
            value = json.loads(value)
    return value


def parsed(value: Any) -> Any:
    """Parse a string that holds a JSON object or list. Return any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") and punctuation(value) <= MAX_PUNCTUATION:
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def check_bundle(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise RejectedError("too_large", f"the record has over {limit:,} {unit}; send it in smaller parts")


def present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def first(fields: Any, *keys: str) -> Any:
    """Return the value of the first key that has one, or None if `fields` is not a dict."""
    if isinstance(fields, dict):
        for key in keys:
            if (value := fields.get(key)) is not None and value != "":
                return value
    return None


def word(fields: Any, *keys: str) -> str:
    """Return what `first` finds if that is a string, and otherwise an empty string."""
    value = first(fields, *keys)
    return value if isinstance(value, str) else ""


def cut(value: Any, length: int = MAX_ADAPTED_TEXT) -> str:
    """Return any value as text of at most `length` characters."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= length else text[: length - 1] + "…"


def cut_name(value: Any) -> str | None:
    return cut(value, MAX_NAME_LENGTH) or None
