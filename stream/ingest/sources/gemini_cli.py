"""Gemini CLI's saved session, whole or by line, and its `--output-format stream-json`."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stream.errors import RejectedError
from stream.ingest.adapters import Format, Reading, Unpacked, adapted
from stream.ingest.content import readable, text_of
from stream.ingest.conversation import (
    Fields,
    Session,
    aliased_names,
    line_fields,
    pass_over,
    read_error,
    read_turn,
    shared_fields,
    start_session,
)
from stream.ingest.loose_json import MAX_ADAPTED_TEXT, MAX_BUNDLE_ITEMS, check_bundle, first, word
from stream.ingest.messages import ChatMessage, Part, Skip, ToolOutput, read_call, read_message, read_part

_AGENT = "gemini-cli"
_NOTICES = ("info", "warning", "error")
_SAVED_KEYS = {"id", "timestamp", "type", "content", "displayContent", "tenant"}
# Each event of the stream, and a key that tells it from other records of that type.
_EVENTS = {
    "init": "session_id",
    "message": "role",
    "tool_use": "tool_id",
    "tool_result": "tool_id",
    "error": "severity",
    "result": "status",
}


@dataclass
class _Log:
    """Drops saved messages that are written again with a result, and joins streamed pieces."""

    calls: deque[Any] = field(default_factory=lambda: deque(maxlen=256))
    episodes: deque[Any] = field(default_factory=lambda: deque(maxlen=256))
    pieces: str = ""
    start: tuple[Fields, str] = field(default_factory=lambda: ({}, ""))


def _recognises(line: Any) -> bool:
    if not isinstance(line, dict):
        return False
    kind = word(line, "type")
    if "projectHash" in line or line.keys() & {"$set", "$rewindTo"} or (kind == "gemini" and "id" in line):
        return True
    if "timestamp" not in line:
        return False
    if "id" in line:
        return kind in ("user", *_NOTICES) and "content" in line and line.keys() <= _SAVED_KEYS
    if kind == "message":
        return line.keys() - {"delta", "tenant"} == {"type", "timestamp", "role", "content"}
    return _EVENTS.get(kind) in line and "content" not in line


def _read(line: Fields, position: str, reading: Reading) -> Iterable[Unpacked]:
    if "projectHash" in line and isinstance(line.get("messages"), list):
        return _whole(line, position, reading)
    if "projectHash" in line or line.get("type") == "init":
        return start_session(first(line, "sessionId", "session_id"), reading)
    if not word(line, "type"):
        return pass_over(reading)
    is_plain = line["type"] != "gemini" and word(line, "content") and "delta" not in line
    # Outside a session, a plain episode looks just the same.
    if is_plain and reading.state(Session).id is None:
        return [adapted(line | aliased_names(line), position)]
    return (_saved if "id" in line else _streamed)(line, position, reading)


def _whole(session: Fields, position: str, reading: Reading) -> Iterator[Unpacked]:
    check_bundle(len(session["messages"]), MAX_BUNDLE_ITEMS, "messages")
    own, shared = Reading(skipped=reading.skipped), shared_fields(session)
    for index, line in enumerate(session["messages"]):
        if not word(line, "type"):
            raise RejectedError("invalid_field", f"messages[{index}]: expected an object with a `type`")
        yield from _saved(shared | line, f"{position}.{index}", own)


def _saved(line: Fields, position: str, reading: Reading) -> Iterable[Unpacked]:
    own = line_fields(line, _AGENT, line.get("id"), reading)
    if line["type"] == "error":
        return read_error(text_of(line.get("content")), own, position, reading)
    if line["type"] in _NOTICES:
        return pass_over(reading)
    message, calls = read_message(line), line.get("toolCalls")
    log = _Log() if reading.mixed else reading.state(_Log)
    # A result may also be saved as a part of the next turn.
    parts = [
        Skip.BOOKKEEPING if isinstance(part, ToolOutput) and part.call.id in log.calls else part
        for part in message.parts
    ]
    results = [_finished(call) for call in calls] if isinstance(calls, list) else []
    log.calls.extend(each.call.id for each in results if isinstance(each, ToolOutput) and each.call.id)
    return _unseen(
        read_turn(ChatMessage(message.role, parts + results), own, position, reading), log, reading
    )


def _unseen(episodes: Iterable[Unpacked], log: _Log, reading: Reading) -> Iterator[Unpacked]:
    for each in episodes:
        identity = getattr(each[0], "id", None)
        if identity and identity in log.episodes:
            pass_over(reading)
        else:
            log.episodes.append(identity)
            yield each


def _finished(call: Any) -> Part:
    status, given = word(call, "status"), first(call, "result")
    if status not in ("success", "error", "cancelled"):
        return Skip.APPROVAL if status == "awaiting_approval" else Skip.BOOKKEEPING
    parts = [read_part(part) for part in (given if isinstance(given, list) else [given])]
    output = next((part.output for part in parts if isinstance(part, ToolOutput)), given)
    return ToolOutput(read_call(call), output, {"error": True, "cancelled": False}.get(status))


def _streamed(line: Fields, position: str, reading: Reading) -> Iterator[Unpacked]:
    own, log = line_fields(line, _AGENT, None, reading), reading.state(_Log)
    if line.get("delta") and not reading.mixed:
        log.start = log.start if log.pieces else (own, position)
        log.pieces = (log.pieces + word(line, "content"))[: 2 * MAX_ADAPTED_TEXT]
        return
    yield from _finish(reading)
    if line["type"] not in ("error", "result"):
        yield from read_turn(read_message(line), own, position, reading)
    elif "error" in (line.get("severity"), line.get("status")):
        error = first(line, "message") or first(line.get("error"), "message")
        yield from read_error(text_of(error), own, position, reading)
    else:
        pass_over(reading)


def _finish(reading: Reading) -> Iterable[Unpacked]:
    log = reading.state(_Log)
    text, log.pieces = log.pieces, ""
    return read_turn(ChatMessage("assistant", [readable(text)]), *log.start, reading) if text else []


FORMAT = Format(
    "Gemini CLI log",
    "a Gemini CLI session",
    _recognises,
    _read,
    marks=[f"type={kind} timestamp" for kind in ("gemini", "user", "message", *_NOTICES)],
    finish=_finish,
)
