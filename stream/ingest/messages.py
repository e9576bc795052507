"""A chat message in any provider's format, and its parts: text, tool calls and their results."""

import re
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

from stream.errors import RejectedError
from stream.ingest.content import is_part, is_reasoning, readable, text_of, typed_by_user
from stream.ingest.loose_json import cut, cut_name, first, parsed, word
from stream.ingest.tools import tool_episode

_CALLS = re.compile(
    r"(?:server_|mcp_|custom_|invalid_)?tool[-_](?:use|call)"
    r"|(?:function|computer|local_shell|shell|apply_patch|tool_search)_call"
)
_RESULTS = re.compile(
    r"\w*tool[-_](?:result|return|error)|\w+_call_(?:output|result|response)|tool_search_output|retry-prompt"
)
_BOOKKEEPING = re.compile(
    r"step-start|source(?:-url|-document)?|data-.+|item_reference|mcp_list_tools|mcp_tool_listing"
    r"|compaction\w*|ghost_snapshot|additional_tools|tool_(?:addition|removal|call_chunk)|remove"
)
_APPROVALS = re.compile(r"(?:tool-approval-|mcp_approval_)(?:request|response)")
_ID_KEYS = ("call_id", "callId", "toolCallId", "tool_call_id", "tool_use_id", "toolUseId", "tool_id")
_NAME_KEYS = ("name", "toolName", "tool_name")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "action", "operation", "queries", "code")
_OUTPUT_KEYS = ("content", "output", "result", "response", "results", "outputs")

_ROLES = {
    **dict.fromkeys(["user", "human", "request"], "user"),
    **dict.fromkeys(["assistant", "ai", "model", "gemini", "response"], "assistant"),
    **dict.fromkeys(["tool", "function"], "tool"),
    **dict.fromkeys(["system", "developer"], "system"),
}
_CONTENT_KEYS = ("content", "text", "refusal", "parts")
_EXPECTED = "send a message with a `role` and its `content`, `parts` or `tool_calls`"


class ToolUse(NamedTuple):
    id: str | None
    name: str | None
    arguments: Any


class ToolOutput(NamedTuple):
    """A tool's output, what it says of its call, and the producer's verdict on it."""

    call: ToolUse
    output: Any
    failed: bool | None = None
    error: Any = None
    exit_code: int | None = None

    def episode(self, call: ToolUse) -> dict[str, Any]:
        return tool_episode(call.name, call.arguments, self.output, self.failed, self.error, self.exit_code)


class Skip(StrEnum):
    """The reasons why something gives no episode."""

    SYSTEM_PROMPT = "system_prompt"
    REASONING = "reasoning"
    BOOKKEEPING = "bookkeeping"
    APPROVAL = "approval"
    EMPTY = "empty_message"
    UNKNOWN = "unknown_part"


Part = str | ToolUse | ToolOutput | Skip


def read_part(part: Any) -> Part:
    if not isinstance(part, dict):
        return text_of(part)
    if (typed := read_item(part)) is not None:
        return typed
    # Gemini and Bedrock name a part by its one key.
    if isinstance(inner := first(part, "functionCall", "function_call", "toolUse"), dict):
        return read_call(inner)
    if isinstance(inner := first(part, "functionResponse", "function_response", "toolResult"), dict):
        return read_result(inner)
    if code := first(part, "executableCode", "executable_code"):
        return ToolUse(None, "code_execution", first(code, "code"))
    if run := first(part, "codeExecutionResult", "code_execution_result"):
        failed = word(run, "outcome") not in ("", "OUTCOME_OK")
        return ToolOutput(ToolUse(None, "code_execution", None), first(run, "output"), failed or None)
    if is_reasoning(part):
        return Skip.REASONING
    return text_of(part) if is_part(part) else Skip.UNKNOWN


def read_item(part: dict[str, Any]) -> ToolUse | ToolOutput | Skip | None:
    """Read a part whose `type` is not text. In OpenAI's Responses API such a part stands alone."""
    kind = word(part, "type", "part_kind")
    if _CALLS.fullmatch(kind):
        return read_call(part, kind.removesuffix("_call") if "tool" not in kind else None)
    if _RESULTS.fullmatch(kind):
        return read_result(part)
    if _APPROVALS.fullmatch(kind):
        return Skip.APPROVAL
    if kind in ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call"):
        return read_result(part)._replace(call=read_call(part, kind.removesuffix("_call")))
    if kind == "image_generation_call":
        return read_result(part)._replace(call=ToolUse(None, "image_generation", None), output="[image]")
    if kind.startswith("tool-") or kind == "dynamic-tool":
        return read_invocation(part.get("toolInvocation", part), kind.removeprefix("tool-"))
    if _BOOKKEEPING.fullmatch(kind):
        return Skip.BOOKKEEPING
    if kind == "system-prompt":
        return Skip.SYSTEM_PROMPT
    return Skip.REASONING if kind and is_reasoning(part) else None


def read_call(given: Any, name: str | None = None) -> ToolUse:
    inner = first(given, "function", "custom") or given
    identity = cut_name(first(given, *_ID_KEYS, "id"))
    return ToolUse(identity, cut_name(first(inner, *_NAME_KEYS) or name), first(inner, *_ARGUMENT_KEYS))


def read_result(given: dict[str, Any], *, has_own_id: bool = False) -> ToolOutput:
    """Read a tool's result. Ignore a status of success, which in most libraries is only a default."""
    identity = first(given, *_ID_KEYS) or (None if has_own_id else given.get("id"))
    call = ToolUse(cut_name(identity), cut_name(first(given, *_NAME_KEYS)), first(given, "input", "args"))
    output, flag = first(given, *_OUTPUT_KEYS), first(given, "is_error", "isError")
    flag, exit_code = False if flag is None and given.get("error") is False else flag, None
    if word(given, "status") in ("error", "failed") or word(given, "type", "part_kind") == "retry-prompt":
        flag = True
    if word(output, "type") == "execution-denied":
        output = _denied(output)
    elif isinstance(output, list) and output and all(first(run, "outcome") for run in output):
        codes = [first(run["outcome"], "exit_code") for run in output]
        flag, exit_code = any(code != 0 for code in codes), codes[0] if codes == [1] else None
        output = "\n".join(filter(None, (word(run, key) for run in output for key in ("stdout", "stderr"))))
    return ToolOutput(call, output, flag if isinstance(flag, bool) else None, given.get("error"), exit_code)


def read_invocation(given: Any, name: str | None = None) -> ToolUse | ToolOutput:
    """Read a part of a Vercel AI SDK UI message, whose state says if it is a call or has its result."""
    call, state = read_call(given, name), word(given, "state")
    if state in ("output-available", "result"):
        return ToolOutput(call, first(given, "output", "result"))
    if state == "output-error":
        return ToolOutput(call, first(given, "errorText"), True)
    return ToolOutput(call, _denied(first(given, "approval"))) if state == "output-denied" else call


def _denied(decision: Any) -> str:
    return f"The user denied the call. {word(decision, 'reason')}".rstrip()


class ChatMessage(NamedTuple):
    """A message has parts and a role: `user`, `assistant`, `tool`, `system`, the producer's own, or none."""

    role: str
    parts: list[Part]

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if type(part) is str and part)

    @property
    def calls(self) -> list[ToolUse]:
        return [part for part in self.parts if isinstance(part, ToolUse)]

    @property
    def results(self) -> list[ToolOutput]:
        return [part for part in self.parts if isinstance(part, ToolOutput)]


def is_message(given: Any) -> bool:
    if not isinstance(given, dict):
        return False
    fields = unwrapped(given)
    return bool(
        (role_of(fields) and fields.keys() & {"role", *_CONTENT_KEYS})
        or first(fields, "tool_calls")
        or has_parts(fields)
        or read_item(fields) is not None
    )


def has_parts(fields: dict[str, Any]) -> bool:
    """Return whether `parts` is a message's content, and not a plain episode's own field.

    Gemini lets a user's message leave out its role.
    """
    parts = fields.get("parts")
    if not isinstance(parts, list):
        return False
    return not fields.get("content") or ("role" in fields and bool(parts) and isinstance(parts[0], dict))


def unwrapped(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the wrapper in which LangChain's `dumpd` or `messages_to_dict` names a message's class."""
    if "lc" in given and isinstance(inner := given.get("kwargs"), dict):
        path = given.get("id")
        return {"type": path[-1] if isinstance(path, list) and path else None} | inner
    if isinstance(inner := given.get("data"), dict) and "content" in inner and role_of(given):
        return {"type": given.get("type")} | inner
    return given


def read_message(given: Any, where: str = "message") -> ChatMessage:
    """Read one message. Raise RejectedError if its shape is not understood.

    >>> read_message({"role": "model", "parts": [{"text": "On it."}, {"functionCall": {"name": "deploy"}}]})
    ChatMessage(role='assistant', parts=['On it.', ToolUse(id=None, name='deploy', arguments=None)])
    """
    if not isinstance(given, dict):
        raise _unfit(where, f"expected an object, got {cut(given, 40)!a}")
    fields = unwrapped(given)
    role, content = role_of(fields), fields["parts"] if has_parts(fields) else first(fields, *_CONTENT_KEYS)
    if role == "system":
        return ChatMessage(role, [Skip.SYSTEM_PROMPT])
    if not role and (item := read_item(fields)) is not None:
        return ChatMessage("tool" if isinstance(item, ToolOutput) else "assistant", [item])
    if role == "tool" and not _holds_results(content):
        return ChatMessage(role, [read_result(fields | {"content": content}, has_own_id=True)])
    parts = _content_parts(content) + _parts_beside_content(fields, where)
    if not role and "type" in fields:
        raise _unfit(where, f"the type {cut(fields['type'], 40)!a} is not known")
    if not parts and not fields.keys() & {*_CONTENT_KEYS, "tool_calls"} and fields.keys() != {"role"}:
        raise _unfit(where, f"none of its keys {list(fields)[:6]!a:.200} holds content")
    if parts and all(part is Skip.UNKNOWN for part in parts):
        raise _unfit(where, f"no part of {readable(content, 100)!a} is text, media, a tool call or a result")
    role = role or ("user" if has_parts(fields) else "")
    return ChatMessage(role, _without_injected(parts) if role == "user" else _without_doubles(parts))


def last_text(value: Any, role: str) -> str:
    """Return what `role` last said in a run's input or output: messages, arguments or plain text."""
    value = parsed(value)
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        value = value["kwargs"] or value["args"]
    messages = first(value, "messages", "contents") or value
    listed = [each for each in (messages if isinstance(messages, list) else [messages]) if is_message(each)]
    for each in reversed(listed):
        with suppress(RejectedError):
            if (message := read_message(each)).role == role and message.text:
                return message.text
    if isinstance(value, dict | list) and len(value) == 1 and not listed:
        [value] = value.values() if isinstance(value, dict) else value
    return "" if listed else text_of(value)


def role_of(fields: dict[str, Any]) -> str:
    if given := cut_name(word(fields, "role")):
        return _ROLES.get(given.lower(), given)
    return _ROLES.get(word(fields, "type", "kind").removesuffix("Chunk").removesuffix("Message").lower(), "")


def _holds_results(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(read := read_part(part), ToolOutput) or read is Skip.APPROVAL for part in content[:8]
    )


def _content_parts(content: Any) -> list[Part]:
    if isinstance(content, list):
        return [read_part(part) for part in content]
    # What a person or a model wrote is kept as it is, even where it looks like an envelope.
    return [text_of(content) if is_part(content) else readable(content)] if content is not None else []


def _parts_beside_content(fields: dict[str, Any], where: str) -> list[Part]:
    parts: list[Part] = ["[image]"] if fields.get("images") else []
    if first(fields, "thinking", "reasoning_content", "thoughts"):
        parts.append(Skip.REASONING)
    calls = fields.get("tool_calls") or first(fields.get("additional_kwargs"), "tool_calls")
    parts += map(read_call, _objects(calls, f"{where}.tool_calls"))
    parts += map(read_call, _objects(fields.get("invalid_tool_calls"), f"{where}.invalid_tool_calls"))
    if isinstance(fields.get("function_call"), dict):
        parts.append(read_call(fields["function_call"]))
    if "parts" not in fields:
        parts += map(read_invocation, _objects(fields.get("toolInvocations"), f"{where}.toolInvocations"))
    return parts


def _objects(given: Any, where: str) -> list[Any]:
    if given and not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
        raise _unfit(where, "expected a list of objects")
    return given or []


def _without_injected(parts: list[Part]) -> list[Part]:
    kept: list[Part] = []
    for part in parts:
        typed = typed_by_user(part) if type(part) is str else part
        kept += [part] if typed == part else [typed, Skip.SYSTEM_PROMPT]
    return kept


def _without_doubles(parts: list[Part]) -> list[Part]:
    """Drop repeated calls, since LangChain lists each in both the content and `tool_calls`."""
    seen: set[tuple[str, str | None, str]] = set()
    kept = []
    for part in parts:
        if isinstance(part, ToolUse) and part.id:
            if (key := (part.id, part.name, cut(parsed(part.arguments)))) in seen:
                continue
            seen.add(key)
        kept.append(part)
    return kept


def _unfit(where: str, problem: str) -> RejectedError:
    return RejectedError("invalid_field", f"{where}: {problem}; {_EXPECTED}")
