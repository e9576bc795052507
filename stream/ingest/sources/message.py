"""A record that is one message, or one item of OpenAI's Responses API."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.conversation import read_line, shared_fields
from stream.ingest.loose_json import cut, first, present, word
from stream.ingest.messages import has_parts, is_message, read_message, unwrapped
from stream.schema.limits import MAX_TEXT_LENGTH

_KEYS = ("tool_calls", "tool_call_id", "function_call", "toolInvocations", "additional_kwargs")
_BARE = {"role", "type", "content", "name", "id"}


@dataclass
class _Prompt:
    """The system prompt on a line above, which goes with the next message of its session."""

    session: Any = None
    text: str = ""


def _recognises(document: Any) -> bool:
    """Return whether a record is a message. One with only text or with episode fields is a plain episode."""
    if not is_message(document) or (document.get("messages") and not document.get("content")):
        return False
    role = word(document, "role")
    if role in ("tool", "function") or has_parts(document) or any(document.get(key) for key in _KEYS):
        return True
    if not isinstance(document.get("content"), str):
        return first(document, "trace", "embedding") is None or isinstance(document.get("content"), list)
    if role in ("system", "developer") or (not role and word(document, "type") == "system"):
        return document.keys() <= _BARE - {"id"} or "additional_kwargs" in document
    return not role and (document.keys() <= _BARE or "additional_kwargs" in document)


def _read(document: dict[str, Any], position: str, reading: Reading) -> Iterable[Unpacked]:
    fields = unwrapped(document)
    own = shared_fields(document) | present(
        {key: fields.get(key) for key in ("id", "trace", "embedding", "embedding_model", "run_instructions")}
    )
    if own.get("type") == "message" or "role" not in document:
        own.pop("type", None)
    message, prompt = read_message(document), reading.state(_Prompt)
    if message.role == "system" and not reading.mixed:
        prompt.session, prompt.text = (
            own.get("session_id"),
            cut(prompt.text + cut(fields, MAX_TEXT_LENGTH), MAX_TEXT_LENGTH),
        )
    elif prompt.text and prompt.session == own.get("session_id"):
        own["run_instructions"], prompt.text = prompt.text, ""
    return read_line(message, own, position, reading)


FORMAT = Format(
    "chat message",
    "a message with a `role`",
    _recognises,
    _read,
    marks=(
        *_KEYS,
        "parts",
        *(f"role={role}" for role in ("tool", "function", "system", "developer")),
        *(f"type={kind}" for kind in ("human", "ai", "system", "tool_result")),
    ),
    general=True,
)
