"""Langfuse's exports: a trace with its observations, or one row of either."""

from collections.abc import Iterator
from typing import Any

from stream.calls.outcomes import is_pause
from stream.errors import RejectedError
from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.content import readable
from stream.ingest.conversation import Fields, failure, read_line, shared_fields
from stream.ingest.loose_json import MAX_BUNDLE_ITEMS, check_bundle, cut, first, present, unquoted, word
from stream.ingest.messages import ChatMessage, ToolOutput, ToolUse, last_text

_TRACE_KEYS = {"projectId", "project_id", "htmlPath", "html_path", "bookmarked"}


def _recognises(document: Any) -> bool:
    if not isinstance(document, dict) or document.get("content"):
        return False
    if isinstance(document.get("observations"), list):
        is_download = any(_start(each) and first(each, "traceId") for each in document["observations"][:1])
        return isinstance(document.get("trace"), dict) or "timestamp" in document or is_download
    if first(document, "traceId", "trace_id"):
        return word(document, "type").isupper() and bool(_start(document))
    return document.keys() >= {"id", "timestamp", "input"} and bool(document.keys() & _TRACE_KEYS)


def _read(document: Fields, position: str, reading: Reading) -> Iterator[Unpacked]:
    is_row = "observations" not in document and _start(document)
    trace = document["trace"] if isinstance(document.get("trace"), dict) else document
    listed = [document] if is_row else document.get("observations") or trace.get("observations") or []
    if not isinstance(listed, list):
        raise RejectedError("invalid_field", "observations: expected a list")
    check_bundle(len(listed), MAX_BUNDLE_ITEMS, "observations")
    if not (is_row or (trace is document and "timestamp" not in document and listed)):
        yield from _run(document, trace, listed, position, reading)
        return
    # A row, and the download of version 4, have only observations, which may be of several people's traces.
    traces: dict[str, list[Any]] = {}
    for each in listed:
        traces.setdefault(cut(first(each, "traceId", "trace_id")), []).append(each)
    for number, own in enumerate(traces.values()):
        yield from _run(document, None, own, f"{position}.t{number}" if number else position, reading)


def _run(
    document: Fields, trace: Fields | None, listed: list[Any], position: str, reading: Reading
) -> Iterator[Unpacked]:
    # A list of traces names its observations only by their ids.
    observations = sorted(
        (each for each in listed if isinstance(each, dict)), key=lambda each: cut(_end(each))
    )
    parents = {cut(_parent(each)) for each in observations}
    steps = [each for each in observations if _is_step(each, parents)]
    root = next((each for each in observations if _is_root(each)), None)
    if others := len(listed) - len(steps) - bool(root):
        reading.skipped["other_observation"] += others
    run, sources = (trace, [trace]) if trace else (root, [*observations, *filter(None, [root])])
    name = cut(first(sources[-1], "traceId", "trace_id", "id")) if sources else ""
    own = present({"agent_id": first(trace, "name"), "session_id": name or None})
    for source in (*sources, document):
        own |= _names_in(source)

    def episodes(message: ChatMessage, suffix: str, fields: Fields) -> Iterator[Unpacked]:
        return read_line(message, own | present(fields), f"{position}.{suffix}", reading)

    if run and (request := _said(first(run, "input") or first(root, "input"), "user")):
        moment = first(run, "timestamp") or _start(run)
        yield from episodes(ChatMessage("user", [request]), "in", {"id": f"{name}.in", "created_at": moment})
    for index, step in enumerate(steps):
        fields = {"id": step.get("id"), "created_at": _end(step)}
        yield from episodes(ChatMessage("tool", [_result(step)]), str(index), fields)
    if run:
        error = _error(root) if root and not is_pause(_error(root)) else ""
        answer = _said(first(run, "output") or first(root, "output"), "assistant")
        moment = _end(observations[-1]) if observations else run.get("timestamp")
        fields = {"id": f"{name}.out", "created_at": moment} | (failure(error) if error else {})
        yield from episodes(ChatMessage("assistant", [answer or error]), "out", fields)


def _names_in(source: Fields) -> Fields:
    """Return the fields that a run's episodes share, without the trace's `metadata`, `tags` and time."""
    given = {"agent_id": first(source, "traceName", "trace_name")} | shared_fields(source)
    keys = ("tenant", "agent_id", "session_id", "user_id", "backfill")
    return present({key: first(given, key) for key in keys})


def _said(value: Any, role: str) -> str:
    return cut(unquoted(last_text(unquoted(value), role)))


def _is_step(observation: Fields, parents: set[str]) -> bool:
    """Return whether this is a tool call or where an error began. Before TOOL existed, a tool was a SPAN."""
    if observation.get("type") == "TOOL":
        return True
    is_leaf = cut(observation.get("id")) not in parents and observation.get("type") not in ("AGENT", "CHAIN")
    return bool(_error(observation)) and is_leaf and not _is_root(observation)


def _is_root(observation: Fields) -> bool:
    if first(observation, "isRootObservation", "is_root_observation"):
        return observation.get("type") != "TOOL"
    return not _parent(observation) and observation.get("type") in ("AGENT", "CHAIN", "SPAN")


def _result(step: Fields) -> ToolOutput:
    arguments = step.get("input") if step.get("type") != "GENERATION" else None
    return ToolOutput(
        ToolUse(None, word(step, "name"), arguments), unquoted(step.get("output")), None, _error(step)
    )


def _error(observation: Fields) -> str:
    if observation.get("level") != "ERROR":
        return ""
    return readable(first(observation, "statusMessage", "status_message")) or "error"


def _parent(observation: Fields) -> Any:
    return first(observation, "parentObservationId", "parent_observation_id")


def _start(observation: Fields) -> Any:
    return first(observation, "startTime", "start_time")


def _end(observation: Fields) -> Any:
    return first(observation, "endTime", "end_time") or _start(observation)


FORMAT = Format(
    "Langfuse export", "a Langfuse trace with `observations`", _recognises, _read, ["observations"]
)
