"""A conversation in one record: a list of messages, or a request, a response or both."""

from collections.abc import Iterable
from typing import Any

from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.conversation import PROMPT_KEYS, read_transcript
from stream.ingest.loose_json import first
from stream.ingest.messages import Skip, is_message

_LISTS = ("contents", "input", "history", "trajectory")


def _recognises(document: Any) -> bool:
    if isinstance(document, list):
        return _are_messages(document)
    if not isinstance(document, dict) or document.get("content") or document.get("embedding"):
        return False
    return isinstance(document.get("messages"), list) or bool(_messages(document))


def _read(document: Any, position: str, reading: Reading) -> Iterable[Unpacked]:
    if isinstance(document, list):
        document = {"messages": document}
    if first(document, *PROMPT_KEYS):
        reading.skipped[Skip.SYSTEM_PROMPT.value] += 1
    return read_transcript(document, _messages(document), position, reading)


def _messages(document: dict[str, Any]) -> list[Any]:
    request = first(document, "request", "values") or document
    asked = document.get("messages")
    if not isinstance(asked, list):
        asked = next(filter(_are_messages, (first(request, key) for key in ("messages", *_LISTS))), [])
    replied = _reply(document) or _reply(document.get("response"))
    prompt = first(request, "input", "contents")
    if not asked and isinstance(prompt, str) and (replied or first(request, "model")):
        asked = [{"role": "user", "content": prompt}]
    return [*asked, *replied]


def _reply(response: Any) -> list[Any]:
    """Return the messages in a response of OpenAI, Gemini, Ollama or Anthropic, from its first choice."""
    if isinstance(choices := first(response, "choices", "candidates"), list) and choices:
        found = [first(choices[0], "message", "content")]
    elif first(response, "role"):
        found = [response] if first(response, "type") == "message" else []
    else:
        found = first(response, "output") or [first(response, "message")]
    return found if _are_messages(found) else []


def _are_messages(given: Any) -> bool:
    return isinstance(given, list) and any(map(is_message, given[:3]))


FORMAT = Format(
    "chat transcript",
    "a transcript with `messages`, `contents` or `input`",
    _recognises,
    _read,
    marks=("messages", "contents"),
    general=True,
)
