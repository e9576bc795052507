"""A step is the little that is kept of a span: its place in its trace, and the text that it contributes."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from stream.calls.outcomes import is_pause
from stream.errors import RejectedError
from stream.ingest.content import readable, text_of
from stream.ingest.loose_json import cut, cut_name, first, parsed, unquoted
from stream.ingest.messages import ChatMessage, is_message, read_message
from stream.ingest.otlp.conventions import Facts, Kind, agent_of, facts_of, session_of, user_of
from stream.ingest.otlp.span import REMOTE_PARENT, Attributes, Span
from stream.ingest.tools import arguments_text, tool_episode
from stream.schema.episode import user_name
from stream.schema.internal import Origin

# A step keeps about this many characters of results.
_MOST_CHARACTERS = 40_000
_MOST_RESULTS = 100

# A name is never cut to a valid length, as that could merge two agents. One that is too long is rejected.
_LONGEST_NAME = 1_000
_MOST_TOLD = 30_000
_SYSTEM_ROLE = re.compile(r'role\\?": ?\\?"(?:system|developer)')

_DEEPEST = 6
_MOST_MESSAGES = 200
_CONVERSATIONS = ("messages", "contents", "new_message")
_REQUESTS = ("task", "prompt", "input", "inputs", "question", "query", "message", "user_input", "request")
_ANSWERS = ("raw", "final_output", "answer", "output", "response", "result", "content")


class ToolResult(Struct, omit_defaults=True):
    name: str
    call_id: str | None = None
    arguments: str = ""
    text: str = ""
    failed: bool = False

    def episode(self) -> dict[str, Any]:
        return tool_episode(self.name, self.arguments, self.text, failed=self.failed)


def latest_results(messages: list[ChatMessage]) -> list[ToolResult]:
    """Return the results that a conversation ends with. Earlier ones belong to earlier model calls.

    A tool's span may lack its result, or be missing. The result is then only in what the model was told next.
    """
    start = len(messages)
    while start and messages[start - 1].results:
        start -= 1
    calls = messages[start - 1].calls if start else []
    results = [result for message in messages[start:] for result in message.results][:_MOST_RESULTS]
    by_id, found = {call.id: call for call in calls if call.id}, []
    for index, result in enumerate(results):
        call = by_id.get(result.call.id or "") or (
            calls[index] if len(calls) == len(results) else result.call
        )
        name = cut_name(call.name or result.call.name) or "tool"
        found.append(
            ToolResult(
                name=name,
                call_id=cut_name(result.call.id),
                arguments=arguments_text(name, call.arguments),
                text=text_of(result.output, min(20_000, _MOST_CHARACTERS // len(results))),
                failed="error_message" in result.episode(call._replace(name=name))["trace"],
            )
        )
    return found


class Names(Struct, omit_defaults=True):
    """The tenant, agent, session and user that a span or a resource names."""

    tenant: str | None = None
    agent: str | None = None
    # The name of a workflow or a service, which names the agent if nothing else does.
    label: str | None = None
    session: str | None = None
    user: str | None = None


class SpanStep(Struct, kw_only=True, omit_defaults=True):
    """A step is a reduced span. It is stored in Kafka while it waits, so its fields are a stored format."""

    trace_id: str
    id: str  # It is empty if the span had none.
    parent_id: str = ""
    other_key: str = ""  # Its key in its trace, where another tenant's span has its id.
    kind: Kind
    start_ns: int
    end_ns: int
    own: Names
    resource: Names
    # Where the span was read, as the id of an episode that has no other and as a Kafka record.
    position: str
    origin: Origin | None = None
    recreated_at: float = 0  # When the origin's topic was last found to have been made again.
    name: str = ""
    request: str = ""
    instructions: str = ""  # All that a model was told with the request, if that has its system prompt.
    answer: str = ""
    error: str | None = None
    # The fields of a tool call's episode.
    tool: dict[str, Any] | None = None
    call_id: str | None = None
    call_failed: bool = False
    # An MCP span may repeat the call of the span above it, which may be in another process.
    mcp_parent_id: str | None = None
    # What is known of a tool call whose span has no result.
    open_call: ToolResult | None = None
    # The tool results that a model was told last, until a tool's span takes them.
    results: list[ToolResult] = []
    # Whether a model's span came without messages, which may follow as log records.
    lacks_messages: bool = False
    # What has been done with it so far.
    settled: bool = False
    gave_request: bool = False
    gave_outcome: bool = False
    gave_call: bool = False

    @property
    def key(self) -> str:
        return self.other_key or self.id or self.position

    def size(self) -> int:
        """Estimate the bytes that the step takes in memory."""
        tool = 2 * len(self.tool["content"]) if self.tool else 0
        results = sum(500 + len(each.text) for each in self.results)
        texts = self.request, self.instructions, self.answer, self.error or ""
        return 1_000 + tool + results + sum(map(len, texts))


def step_of(span: Span, position: str) -> SpanStep:
    facts = facts_of(span)
    is_root = facts.is_root or span.flags & REMOTE_PARENT
    tenant = span.attributes.get("surprise.tenant")
    step = SpanStep(
        trace_id=_id(span.trace_id),
        id=_id(span.span_id),
        parent_id="" if is_root else _id(span.parent_id),
        kind=facts.kind,
        start_ns=span.start_ns,
        end_ns=span.end_ns or span.start_ns,
        own=_names(tenant, facts.agent, facts.label, facts.session, facts.user),
        resource=_resource_names(span.resource),
        position=position,
        settled=facts.kind == "other",
    )
    if facts.kind == "tool":
        _add_tool_call(step, span, facts)
    elif facts.kind == "model":
        _add_model_call(step, span, facts)
    elif facts.kind != "other":
        _add_run(step, span, facts)
    return step


def _add_tool_call(step: SpanStep, span: Span, facts: Facts) -> None:
    name = cut_name(facts.tool or span.name.removeprefix("execute_tool ")) or "tool"
    arguments, result, error = call_arguments(facts.input), unquoted(facts.output), facts.error
    if error and error.rpartition(": ")[2] in cut(result) and not is_pause(error):
        error = ""  # The result already has the exception's message.
    # An error object in the result is the tool's own word, which a status of OK does not undo.
    failed = facts.failed or (False if facts.worked and not isinstance(parsed(result), dict) else None)
    step.tool = tool_episode(name, arguments, result, failed=failed, error=error)
    if "mcp.method.name" in span.attributes:
        step.mcp_parent_id = _id(span.parent_id)
    step.name, step.call_failed = name, "error_message" in step.tool["trace"]
    step.call_id = cut_name(first(span.attributes, "gen_ai.tool.call.id", "tool.id"))
    if result is None and not error:
        step.open_call = ToolResult(name, step.call_id, arguments_text(name, arguments), failed=facts.failed)


def _add_model_call(step: SpanStep, span: Span, facts: Facts) -> None:
    messages = conversation_of(unquoted(facts.input))
    step.request, step.results = last_request(messages), latest_results(messages)
    if step.request:
        prompt = span.attributes.get("gen_ai.system_instructions")
        told = cut([prompt, facts.input, span.attributes.get("gen_ai.tool.definitions")], _MOST_TOLD)
        step.instructions = told if len(told) < _MOST_TOLD and (prompt or _SYSTEM_ROLE.search(told)) else ""
    step.answer = answer_of(unquoted(facts.output), of_model=True, may_be_data=False)
    step.lacks_messages = not (facts.input or facts.output)


def _add_run(step: SpanStep, span: Span, facts: Facts) -> None:
    may_be_data = facts.kind == "run" and not facts.output_is_state
    step.name = cut_name(span.name) or "invoke_agent"
    step.request = request_of(unquoted(facts.input))
    step.answer = answer_of(unquoted(facts.output), of_model=False, may_be_data=may_be_data)
    if facts.failed and not is_pause(facts.error):
        step.error = readable(facts.error) or "error"


def _resource_names(resource: Attributes) -> Names:
    tenant, service = resource.get("surprise.tenant"), resource.get("service.name")
    return _names(tenant, agent_of(resource), service, session_of(resource), user_of(resource))


def _names(tenant: Any, agent: Any, label: Any, session: Any, user: Any) -> Names:
    return Names(_name(tenant), _name(agent), _name(label), _name(session), user_name(user))


def _name(value: Any) -> str | None:
    return (cut(value, _LONGEST_NAME) or None) if isinstance(value, str | int | float) else None


def _id(given: str) -> str:
    """Return an id, or an empty string if it is all zeros, which in OpenTelemetry means none."""
    return given[:64] if given.strip("0") else ""


def conversation_of(given: Any) -> list[ChatMessage]:
    """Return a model's last input message, or its last tool results and the message that asked for them.

    Its input counts only as messages, because a bare prompt is the framework's and not the user's.
    """
    messages = []
    for message in _latest_first(_inner(given, _CONVERSATIONS)):
        messages.append(message)
        if not message.results:
            break
    return messages[::-1]


def last_request(messages: list[ChatMessage]) -> str:
    """Return what the user has just said, or nothing if the messages end with a tool's result."""
    return cut(messages[-1].text.strip()) if messages and _is_request(messages[-1]) else ""


def request_of(given: Any) -> str:
    """Return the request in a run's input, which may be messages, a state, a call's arguments or text."""
    value = _inner(given, (*_CONVERSATIONS, *_REQUESTS))
    messages = _latest_first(value)
    if (last := next(messages, None)) is None:
        return _longest_text(value)
    if last.role == "assistant":  # A span that was given its input when it ended has the whole conversation.
        last = next(filter(_is_request, messages), last)
    return last_request([last])


def answer_of(given: Any, *, of_model: bool, may_be_data: bool) -> str:
    """Return the final text of an output, or nothing if the output ends by calling a tool."""
    value = _inner(given, ("messages", *_ANSWERS))
    if last := next(_latest_first(value), None):
        return cut(last.text.strip()) if last.role == "assistant" and not last.calls else ""
    is_answer = not _is_cut_json(value) if isinstance(value, str) else may_be_data and value
    return text_of(value).strip() if is_answer and not of_model else ""


def call_arguments(given: Any) -> Any:
    """Unwrap the arguments of a call that a decorator recorded as `args` and `kwargs`."""
    value = parsed(given)
    if not isinstance(value, dict) or value.keys() - {"args", "kwargs", "sanitize_inputs_outputs"}:
        return given
    positional, named = value.get("args", []), value.get("kwargs", {})
    if not isinstance(positional, list) or not isinstance(named, dict):
        return given
    every = [*positional, named] if named else positional
    return every[0] if len(every) == 1 else every


def _inner(given: Any, keys: tuple[str, ...]) -> Any:
    """Step into a state or a call's arguments until there are messages, a text, or no known key."""
    value = parsed(given)
    for _ in range(_DEEPEST):
        value = parsed(call_arguments(value))
        if (inside := first(value, *keys)) is None or is_message(value):
            break
        value = parsed(inside)
    return value


def _latest_first(value: Any) -> Iterator[ChatMessage]:
    """Yield messages newest first, without system prompts, and lazily, as every span repeats the history."""
    found = map(_message, reversed(value[-_MOST_MESSAGES:]) if isinstance(value, list) else [value])
    return (each for each in found if each and each.role in ("user", "assistant", "tool"))


def _message(value: Any) -> ChatMessage | None:
    match value:
        case ["user" | "human" | "assistant" | "ai" as role, content]:  # LangChain takes a pair.
            value = {"role": role, "content": content}
    try:
        return read_message(value) if is_message(value) else None
    except RejectedError:
        # The span is still of use. The message keeps its place, so that an earlier one is not taken for it.
        return ChatMessage("tool", [])


def _is_request(message: ChatMessage) -> bool:
    return message.role == "user" and not message.results


def _longest_text(value: Any) -> str:
    """Return the longest text in unknown arguments or state, which is likely to be the user's words."""
    if isinstance(value, dict):
        value = [] if "resume" in value else list(value.values())
    texts = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
    text = max(texts, key=len, default="")
    # LangGraph resumes a paused run with a `Command`.
    return "" if _is_cut_json(text) or text.startswith("Command(") else text_of(text).strip()


def _is_cut_json(text: str) -> bool:
    """Return whether a text is JSON that an SDK's limit on attribute length has cut short."""
    return text.startswith(('[{"', '{"')) and parsed(text) is text
