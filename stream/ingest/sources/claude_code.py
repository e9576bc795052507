"""A line of Claude Code's session log, or of its `--output-format stream-json`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.conversation import Fields, failure, line_fields, pass_over, read_error, read_line
from stream.ingest.loose_json import cut, first, plain_json, word
from stream.ingest.messages import ChatMessage, Skip, read_message

_OTHER_KEYS = {"id", "role", "content", "text", "input", "messages", "trace", "embedding"}
_MOST_QUEUED = 256


class _Typed(NamedTuple):
    message: ChatMessage
    own: Fields
    position: str

    @property
    def lines(self) -> str:
        return f"\n{self.message.text.strip()}\n"


@dataclass
class _Queue:
    """What was typed while the agent worked. Up to three lines have it, and the first gives its id."""

    waiting: list[_Typed] = field(default_factory=list)
    delivered: list[_Typed] = field(default_factory=list)  # since the agent last spoke


def _recognises(line: Any) -> bool:
    if not (kind := word(line, "type")):
        return False
    if kind in ("user", "assistant") and isinstance(line.get("message"), dict):
        return True
    if "content" in line:
        return kind in ("system", "queue-operation") and bool(
            first(line, "parentUuid", "subtype", "operation")
        )
    # Each release adds kinds of bookkeeping, so they are known by their keys.
    return _OTHER_KEYS.isdisjoint(map(str.lower, line)) and bool(
        line.keys() & {"parentUuid", "leafUuid", "sessionId", "snapshot"}
        or ("session_id" in line and line.keys() & {"uuid", "subtype"})
    )


def _read(line: Fields, position: str, reading: Reading) -> Iterable[Unpacked]:
    own, kind = line_fields(line, "claude-code", line.get("uuid"), reading), line["type"]
    if kind == "result" and line.get("is_error"):
        return read_error(first(line, "result", "subtype"), own, position, reading)
    if kind == "queue-operation":
        return _enqueue(line, own, position, reading)
    attached = line.get("attachment") if word(line.get("attachment"), "type") == "queued_command" else None
    if kind not in ("user", "assistant") and not attached:
        return pass_over(reading)
    given = {"content": attached.get("prompt")} if attached else line.get("message")
    role = "user" if attached else kind
    message = read_message({"role": role} | given if isinstance(given, dict) else given)
    queue, this = reading.state(_Queue), _Typed(message, own, position)
    if queued := _take(queue.waiting, this):
        own["id"] = queued[0].own["id"]
    elif not attached and any(each.lines == this.lines for each in _take(queue.delivered, this)):
        return pass_over(reading)
    if attached:
        queue.delivered = [*queue.delivered[-_MOST_QUEUED:], this]
    elif kind == "assistant":
        queue.delivered = [each for each in queue.delivered if _session(each) != _session(this)]
    if _is_the_programs(line) or _is_the_programs(attached or {}):
        return pass_over(reading, Skip.SYSTEM_PROMPT)
    if message.role == "user" and (line.get("isSidechain") or line.get("parent_tool_use_id")):
        message = message._replace(role="assistant")  # a subagent's task is written by the main agent
    if line.get("isApiErrorMessage"):
        own |= failure(message.text)
    return read_line(message, own, position, reading)


def _is_the_programs(fields: Fields) -> bool:
    return bool(
        fields.get("isMeta")
        or fields.get("isCompactSummary")
        or word(fields, "commandMode") not in ("", "prompt")
        or word(fields.get("origin"), "kind") not in ("", "human")
    )


def _enqueue(line: Fields, own: Fields, position: str, reading: Reading) -> Iterable[Unpacked]:
    queue, identity = reading.state(_Queue), xxh3_128_hexdigest(plain_json(line))
    message = read_message({"role": "user", "content": line.get("content")})
    this = _Typed(message, own | {"id": identity}, position)
    if line.get("operation") == "popAll":  # The user took it back to edit it.
        queue.waiting = [each for each in queue.waiting if _session(each) != _session(this)]
    elif line.get("operation") == "enqueue" and message.text and not message.text.startswith("/"):
        queue.waiting = [*queue.waiting[-_MOST_QUEUED:], this]
    return pass_over(reading)


def _take(held: list[_Typed], this: _Typed) -> list[_Typed]:
    """Remove and return what a turn repeats. It may join several queued messages, or add a picture."""
    taken, rest = [], this.lines
    for each in list(held) if this.message.role == "user" else ():
        if _session(each) == _session(this) and each.lines in rest:
            rest = rest.replace(each.lines, "\n", 1)
            taken.append(each)
            held.remove(each)
    return taken


def _session(typed: _Typed) -> str:
    return cut([typed.own.get(key) for key in ("tenant", "user_id", "session_id")])


def _finish(reading: Reading) -> Iterator[Unpacked]:
    """Yield what was queued and never written again, as in older versions' logs."""
    queue = reading.state(_Queue)
    while queue.waiting:
        yield from read_line(*queue.waiting.pop(0), reading)


FORMAT = Format(
    "Claude Code log",
    "a line of a Claude Code log",
    _recognises,
    _read,
    marks=("type=system", "type=queue-operation"),
    finish=_finish,
)
