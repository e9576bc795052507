"""A line of Codex CLI's session log (a rollout), or of `codex exec --json`."""

from collections.abc import Iterable
from typing import Any

from xxhash import xxh3_128_hexdigest

from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.content import text_of
from stream.ingest.conversation import Session, line_fields, pass_over, read_error, read_turn, start_session
from stream.ingest.loose_json import first, plain_json, word
from stream.ingest.messages import ChatMessage, Skip, ToolOutput, ToolUse, read_message

_ROLLOUT_TYPES = {"session_meta", "response_item", "event_msg", "turn_context", "compacted", "world_state"}
_TOOLS = {"command_execution": "shell", "file_change": "apply_patch", "web_search": "web_search"}


def _recognises(line: Any) -> bool:
    if not isinstance(line, dict):
        return False
    kind = word(line, "type")
    return (
        ("payload" in line and (kind in _ROLLOUT_TYPES or kind.startswith("inter_agent_")))
        or (kind.startswith(("thread.", "turn.", "item.")) and "content" not in line)
        or (kind == "error" and line.keys() == {"type", "message"})
        # Early versions wrote bare items, between lines like these.
        or line.keys() - {"git"} == {"id", "timestamp", "instructions"}
        or line.keys() == {"record_type"}
    )


def _read(line: dict[str, Any], position: str, reading: Reading) -> Iterable[Unpacked]:
    kind, payload = word(line, "type"), line.get("payload", line)
    if kind in ("session_meta", "thread.started") or "instructions" in line:
        return start_session(first(payload, "thread_id", "id"), reading)
    # A line has no id, but with its time or its thread it is unique, so a log can be sent again as it grows.
    identity = xxh3_128_hexdigest(plain_json(line)) if "timestamp" in line else None
    if not identity and first(line.get("item"), "id") and (thread := reading.state(Session).id):
        identity = xxh3_128_hexdigest(plain_json([thread, line]))
    own = line_fields(line, "codex", identity, reading)
    if kind == "response_item":
        return read_turn(read_message(payload, "payload"), own, position, reading)
    if kind == "item.completed":
        return read_turn(_completed(line.get("item")), own, position, reading)
    if word(payload, "type") in ("error", "turn.failed"):
        error = first(payload.get("error"), "message") or payload.get("message")
        return read_error(text_of(error), own, position, reading)
    return pass_over(reading)  # other events repeat the items, or count tokens


def _completed(item: Any) -> ChatMessage:
    kind = word(item, "type", "item_type")
    if tool := _TOOLS.get(kind) or word(item, "tool"):
        call = ToolUse(None, tool, first(item, "command", "changes", "query", "arguments"))
        output, status, code = (
            first(item, "aggregated_output", "result"),
            word(item, "status"),
            item.get("exit_code"),
        )
        if status == "declined":
            return ChatMessage("tool", [ToolOutput(call, "The user denied the call.")])
        code = code if type(code) is int else None
        return ChatMessage(
            "tool", [ToolOutput(call, output, status == "failed" or None, item.get("error"), code)]
        )
    if kind in ("agent_message", "assistant_message"):
        return ChatMessage("assistant", [text_of(item.get("text"))])
    return ChatMessage("assistant", [Skip.REASONING if kind == "reasoning" else Skip.BOOKKEEPING])


FORMAT = Format("Codex CLI log", "a line of a Codex CLI log", _recognises, _read)
