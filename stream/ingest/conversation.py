"""Episodes from the messages of a transcript or a log: one for each turn, and one for each tool result."""

import json
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from xxhash import xxh3_64_hexdigest

from stream.calls.claims import announcement_in
from stream.calls.tool_calls import parse_tool_call
from stream.errors import RejectedError
from stream.ingest.adapters import Reading, Unpacked, adapted
from stream.ingest.loose_json import (
    MAX_BUNDLE_BYTES,
    MAX_BUNDLE_ITEMS,
    MAX_FAULTS,
    check_bundle,
    cut,
    first,
    plain_json,
    present,
)
from stream.ingest.messages import ChatMessage, Skip, ToolOutput, ToolUse, read_message, role_of, unwrapped
from stream.ingest.tools import arguments_text, call_text
from stream.schema.episode import Episode
from stream.schema.limits import MAX_TEXT_LENGTH
from stream.schema.times import parse_time

Fields = dict[str, Any]

# A transcript's messages inherit these fields. Its embedding would describe none of them.
_SHARED = sorted(
    set(Episode.__struct_fields__)
    - {"id", "content", "role", "trace", "embedding", "embedding_model", "run_instructions"}
)
USER_KEYS = ("userId", "safety_identifier", "user")
SESSION_KEYS = ("sessionId", "conversation_id", "thread_id", "chatId")
PROMPT_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_CALLS_KEPT = 2_048
_CALLS_AT_ONCE = 128


class Calls:
    """Recent tool calls, so that each result can find its tool's name and arguments."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[tuple[int, str], ToolUse] = OrderedDict()
        self._waiting: deque[tuple[int, ToolUse]] = deque(maxlen=_CALLS_AT_ONCE)
        self._answered = False

    def add(self, call: ToolUse, owner: int) -> None:
        """Remember a call. `owner` identifies the tenant, agent and session whose results may match it."""
        if self._answered:
            self._waiting.clear()
            self._answered = False
        self._waiting.append((owner, call))
        if call.id:
            self._by_id[owner, call.id] = call
            self._by_id.move_to_end((owner, call.id))
            if len(self._by_id) > _CALLS_KEPT:
                self._by_id.popitem(last=False)

    def find(self, known: ToolUse, owner: int, *, by_order: bool) -> ToolUse:
        """Find a result's call by id or, for Ollama and Gemini, as the first unanswered one of its name."""
        self._answered = True
        for index, (caller, call) in enumerate(self._waiting if by_order else ()):
            fits = call.id == known.id if call.id and known.id else known.name in (None, call.name)
            if fits and caller == owner:
                del self._waiting[index]
                return call
        return self._by_id.get((owner, known.id or ""), known)


def shared_fields(document: Fields) -> Fields:
    """Return the episode fields that a transcript or a log line has, under our names or a provider's."""
    own = present({key: document.get(key) for key in _SHARED})
    return present({"created_at": time_of(document)}) | own | aliased_names(document)


def aliased_names(document: Fields) -> Fields:
    """Return the session and the user that a record gives only under a provider's name."""
    users = [first(document, *USER_KEYS), first(document.get("metadata"), "user_id", "userId")]
    given = {"session_id": [first(document, *SESSION_KEYS)], "user_id": users}
    return {
        key: usable[0]
        for key, values in given.items()
        if first(document, key) is None
        and (usable := [each for each in values if type(each) in (str, int, float)])
    }


def time_of(fields: Any) -> Any:
    """Return `created_at` unchecked, or else a time under another name if it is valid."""
    if (given := first(fields, "created_at")) is not None:
        return given
    given = first(fields, "timestamp", "createdAt", "createTime", "created")
    with suppress(RejectedError):
        return given if type(given) in (str, int, float) and parse_time(given) else None
    return None


def failure(error: Any) -> Fields:
    """Return the fields that mark an episode as a failure of the agent itself, and not of a tool."""
    return {"trace": {"success": False, "error_message": cut(error) or "error"}}


def read_line(message: ChatMessage, own: Fields, position: str, reading: Reading) -> Iterator[Unpacked]:
    """Return the episodes of a message that is a record of its own, such as a line of a log."""
    found = _episodes(message, own, reading.state(Calls), reading, by_order=not reading.mixed)
    return (adapted(fields, position + suffix) for suffix, fields in found)


def read_transcript(
    document: Fields, messages: Sequence[Any], position: str, reading: Reading
) -> Iterator[Unpacked]:
    """Yield a transcript's episodes, and reject bad messages singly. Raise RejectedError if it is invalid."""
    check_bundle(len(messages), MAX_BUNDLE_ITEMS, "messages")
    name, shared = cut(document.get("id"), 1_000), shared_fields(document)
    if "session_id" not in shared:
        shared["session_id"] = name or f"chat-{xxh3_64_hexdigest(json.dumps(messages).encode())}"
    check_bundle(len(messages) * len(cut(shared, MAX_BUNDLE_BYTES)), MAX_BUNDLE_BYTES, "bytes once unpacked")
    if type(moment := shared.get("created_at")) in (str, int, float) and moment != "":
        parse_time(shared["created_at"])
    calls = Calls()
    # The newest episode waits, with the faults after it, because the last one takes the run's outcome.
    last: tuple[Fields, str] | None = None
    faults: list[Unpacked] = []
    instructions = _instructions(document, messages)
    for index, given in enumerate(messages):
        try:
            message = given if isinstance(given, ChatMessage) else read_message(given, f"messages[{index}]")
        except RejectedError as error:
            faults.append((error.with_traceback(None), plain_json(given), f"{position}.{index}"))
            if len(faults) > MAX_FAULTS:
                break
            continue
        own = shared | present({"id": f"{name}.{index}" if name else None, "created_at": time_of(given)})
        for suffix, fields in _episodes(message, own, calls, reading, by_order=True):
            if last and fields["role"] == "user":
                _end_turn(last[0])
            yield from [adapted(*last), *faults] if last else faults
            # A transcript that opens with a tool's call or result has lost its start.
            if last is None and not first(fields["trace"], "tools_called"):
                fields["run_instructions"] = instructions
            last, faults = (fields, f"{position}.{index}{suffix}"), []
    if last:
        if isinstance(outcome := document.get("trace"), dict):
            last[0]["trace"] = (last[0].get("trace") or {}) | outcome
        yield adapted(*last)
    elif not faults:
        raise RejectedError("empty", "messages: none has text or a tool call; send what was said and done")
    yield from faults


def _end_turn(fields: Fields) -> None:
    """State that no call followed an announced action. The episode alone cannot show that."""
    if fields["role"] == "assistant" and not fields["trace"] and announcement_in(fields["content"]):
        fields["trace"] = {"tools_called": []}


def _instructions(document: Fields, messages: Sequence[Any]) -> str:
    """Return all that a transcript has beside what was said and done, or "" if it has no system prompt."""
    sources = [document, document.get("request")]
    prompts = [first(each, "run_instructions", *PROMPT_KEYS) for each in sources]
    prompts += [each for each in messages if isinstance(each, dict) and role_of(unwrapped(each)) == "system"]
    if not any(prompts):
        return ""
    # A program may have added to the user's turns.
    turns = [each for each in messages if isinstance(each, dict) and role_of(each) == "user"]
    added = [text for each in turns if "</" in (text := cut(each, MAX_TEXT_LENGTH))]
    text = cut([*prompts, *(first(each, "tools") for each in sources), *added], MAX_TEXT_LENGTH)
    return text if len(text) < MAX_TEXT_LENGTH else ""


def _episodes(
    message: ChatMessage, own: Fields, calls: Calls, reading: Reading, *, by_order: bool
) -> Iterator[tuple[str, Fields]]:
    """Yield the fields of each of a message's episodes, with the suffix that makes its id unique."""
    skipped = [part for part in message.parts if isinstance(part, Skip)]
    parts = [part for part in message.parts if not isinstance(part, Skip) and (part != "")]
    reading.skipped.update(kind.value for kind in skipped or ([] if parts else [Skip.EMPTY]))
    owner = hash(repr([own.get(key) for key in ("tenant", "agent_id", "session_id", "user_id")]))
    results = 0
    for are_results, group in groupby(parts, lambda part: isinstance(part, ToolOutput)):
        run: list[Any] = list(group)
        if are_results:
            for result in run:
                suffix = f".r{results}" if results or message.role != "tool" else ""
                call = calls.find(result.call, owner, by_order=by_order)
                yield suffix, _merged(_returned(call, result), own, suffix)
                results += 1
            continue
        made = [
            ToolUse(part.id, part.name or "tool", arguments_text(part.name or "tool", part.arguments))
            for part in run
            if isinstance(part, ToolUse)
        ]
        for call in made:
            calls.add(call, owner)
        suffix = f".{results}" if results or message.role == "tool" else ""
        if (said := _said(message.role, ChatMessage("", run).text, made))["content"]:
            yield suffix, _merged(said, own, suffix)
        else:
            reading.skipped[Skip.EMPTY.value] += 1


def _said(role: str, text: str, calls: list[ToolUse]) -> Fields:
    lines = [text, *(call_text(str(call.name), call.arguments) for call in calls)]
    speaker = role or "assistant"
    return {
        "content": cut("\n".join(lines).strip()),
        "context": speaker,
        "role": (speaker if calls else role) if role != "tool" else None,
        "trace": {"tools_called": [call.name for call in calls]} if calls else None,
    }


def _returned(call: ToolUse, result: ToolOutput) -> Fields:
    if not call.name and isinstance(result.output, str) and (spelt := parse_tool_call(result.output)):
        call, result = ToolUse(None, spelt.name, spelt.arguments), result._replace(output=spelt.result)
    return result.episode(call)


def _merged(described: Fields, given: Fields, suffix: str) -> Fields:
    """Merge the fields that a message implies with the producer's own, which take precedence."""
    fields = described | given
    if suffix and first(given, "id") is not None:
        fields["id"] = f"{given['id']}{suffix}"
    if described["trace"] and isinstance(given.get("trace"), dict):
        fields["trace"] = described["trace"] | given["trace"]
    metadata = given.get("metadata")
    aliased = given.get("context_state") or (isinstance(metadata, dict) and "context" in metadata)
    if aliased and "context" not in given:
        del fields["context"]
    return fields


@dataclass
class Session:
    """The session id that a log's first line gives to the lines below it."""

    id: Any = None


def start_session(identity: Any, reading: Reading) -> list[Unpacked]:
    if not reading.mixed:
        reading.state(Session).id = identity
    return pass_over(reading)


def pass_over(reading: Reading, kind: Skip = Skip.BOOKKEEPING) -> list[Unpacked]:
    reading.skipped[kind.value] += 1
    return []


def line_fields(line: Fields, agent: str, identity: Any, reading: Reading) -> Fields:
    """Return a line's episode fields. It may name its own tenant or agent, but its `type` is ignored."""
    defaults = present({"id": identity, "agent_id": agent, "session_id": reading.state(Session).id})
    return defaults | shared_fields(line | {"type": None})


def read_turn(message: ChatMessage, own: Fields, position: str, reading: Reading) -> Iterable[Unpacked]:
    """Read a message. On a topic, a user's line that names nobody may be anyone's, so it stands alone."""
    is_anyones = reading.mixed and own.keys().isdisjoint(("session_id", "user_id"))
    if is_anyones and message.role == "user" and not message.results:
        own = own | {"session_id": f"line-{own.get('id', position)}"}
    return read_line(message, own, position, reading)


def read_error(error: Any, own: Fields, position: str, reading: Reading) -> Iterable[Unpacked]:
    """Return the episode of an error that stopped the agent itself, such as a refusal by its model's API."""
    return read_line(
        ChatMessage("assistant", [cut(error) or "error"]), own | failure(error), position, reading
    )
