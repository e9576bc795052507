"""How each library describes an agent's work in spans.

A convention is a function that fills in or corrects the facts of its own kind of span.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from stream.ingest.loose_json import cut, first, parsed, word
from stream.ingest.otlp.span import DETAILS, INPUT_EVENTS, Attributes, Span

# A `run` is an agent or a workflow. A `chain` is any other piece of a framework's work, which stands in for
# a run where a trace has none. A `model` is a call to an LLM.
Kind = Literal["tool", "run", "chain", "model", "other"]


@dataclass(slots=True)
class Facts:
    """Facts hold a span's values as it has them. Each convention fills in or corrects those that it knows."""

    kind: Kind = "other"
    agent: Any = None
    # The name of a workflow or a trace, which names the agent only if no span above or below does.
    label: Any = None
    session: Any = None
    user: Any = None
    tool: Any = None
    # A tool's arguments and result, or the messages or state that went into and came out of anything else.
    input: Any = None
    output: Any = None
    # Whether the output is a graph's whole state, which is no answer.
    output_is_state: bool = False
    failed: bool = False
    # Whether the producer states that it worked.
    worked: bool = False
    error: str = ""
    # Whether the spans above this one are never exported.
    is_root: bool = False


def facts_of(span: Span) -> Facts:
    facts = Facts()
    # The vocabularies come first, and then the frameworks that use them in a way of their own.
    vocabularies = _genai, _openinference, _openllmetry, _langfuse, _vercel
    frameworks = _langchain, _openai_agents, _pydantic_ai, _google_adk, _smolagents, _crewai
    for convention in (*vocabularies, *frameworks):
        convention(span, facts)
    return facts


_OPERATIONS: dict[str, Kind] = {
    "execute_tool": "tool",
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "invoke_swarm", "invoke_graph"), "run"),
    **dict.fromkeys(("chat", "generate_content", "text_completion"), "model"),
}
# The libraries that write these set OK on every span that raised nothing, whatever the tool returned.
_OK_BY_DEFAULT = ("openinference.span.kind", "traceloop.span.kind", "gen_ai.tool.status")
_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def _genai(span: Span, facts: Facts) -> None:
    """Read OpenTelemetry's span status and GenAI attributes and events, which Strands uses too."""
    given = span.attributes
    facts.kind = _genai_kind(span)
    facts.session, facts.user = session_of(given), user_of(given)
    facts.agent, facts.label = agent_of(given), given.get("gen_ai.workflow.name")
    if _UUID.fullmatch(word(given, "gen_ai.agent.id")):
        # Frameworks make up such an id for each run or each process.
        facts.agent, facts.label = first(given, "gen_ai.agent.name", "agent.name"), given["gen_ai.agent.id"]
    facts.failed = span.failed or bool(given.get("error.type")) or given.get("gen_ai.tool.status") == "error"
    facts.worked = span.is_ok and given.keys().isdisjoint(_OK_BY_DEFAULT)
    facts.error = _span_error(span) if facts.failed else ""
    facts.input, facts.output = _genai_messages(span)
    if facts.kind == "tool":
        facts.tool = given.get("gen_ai.tool.name")
        facts.input = first(given, "gen_ai.tool.call.arguments") or _inside(facts.input, "arguments")
        result = given.get("gen_ai.tool.call.result")
        facts.output = _inside(facts.output, "response", "result") if result is None else result


def agent_of(attributes: Attributes) -> Any:
    return first(attributes, "gen_ai.agent.id", "gen_ai.agent.name", "agent.name")


def session_of(attributes: Attributes) -> Any:
    return first(attributes, "gen_ai.conversation.id", "session.id")


def user_of(attributes: Attributes) -> Any:
    return first(attributes, "user.id", "enduser.id", "enduser.pseudo.id")


def _genai_kind(span: Span) -> Kind:
    if operation := word(span.attributes, "gen_ai.operation.name"):
        return _OPERATIONS.get(operation, "other")
    if span.attributes.get("gen_ai.tool.name"):
        return "tool"
    operation = span.name.partition(" ")[0]
    return _OPERATIONS[operation] if operation in ("execute_tool", "invoke_agent") else "other"


def _span_error(span: Span) -> str:
    exception = next((each.attributes for each in reversed(span.events) if each.name == "exception"), {})
    kind = (cut(span.attributes.get("error.type")) or cut(exception.get("exception.type"))).rpartition(".")[2]
    status, traceback, _ = span.status_message.partition("Traceback (most recent call last)")
    thrown = cut(exception.get("exception.message"))
    message = ((thrown or status) if traceback else (status or thrown)).strip()
    # SDKs often start the status with the exception's class.
    return message if message.startswith(kind) else ": ".join(filter(None, [kind, message]))


def _genai_messages(span: Span) -> tuple[Any, Any]:
    """Return the input and the output, from the attributes or else from the events."""
    given, inputs, outputs = span.attributes, [], []
    for name, fields in span.events:
        if name == DETAILS:
            given = fields | given
        elif name in INPUT_EVENTS:
            inputs.append(_event_message(fields, INPUT_EVENTS[name]))
        elif name == "gen_ai.choice":
            outputs.append(_event_message(fields, "assistant"))
    return (
        first(given, "gen_ai.input.messages") or inputs or None,
        first(given, "gen_ai.output.messages") or outputs[:1] or None,
    )


def _event_message(fields: Attributes, role: str) -> Attributes:
    """Build a message from an event, which has it as its fields or under `message` or `content`."""
    given = first(fields, "message", "content")
    if given == "<elided>":  # Google's libraries write this when content is not captured.
        return {}
    inner = parsed(given)
    if isinstance(inner, dict) and ("role" in inner or "message" in fields):
        return {"role": role, **inner}
    content = inner if isinstance(inner, list) else given
    return {
        "role": role,
        "content": content,
        "tool_calls": fields.get("tool_calls"),
        "tool_call_id": fields.get("id"),
    }


def _inside(messages: Any, *keys: str) -> Any:
    """Return a tool's arguments or result from the single message in which Strands reports each."""
    match parsed(messages):
        case [{"parts": [dict(part), *_]}, *_]:
            return first(part, *keys)
        case [{"content": content}, *_]:
            return content
    return None


_OPENINFERENCE_KINDS: dict[str, Kind] = {"TOOL": "tool", "AGENT": "run", "CHAIN": "chain", "LLM": "model"}
_PART = re.compile(r"contents\.\d+\.message_content\.(text|image)")


def _openinference(span: Span, facts: Facts) -> None:
    """Read OpenInference, which instruments LangChain, OpenAI Agents, smolagents, CrewAI and Google ADK."""
    given = span.attributes
    if facts.kind == "other":
        facts.kind = _OPENINFERENCE_KINDS.get(word(given, "openinference.span.kind").upper(), "other")
    if facts.kind == "model":
        facts.input = facts.input or _flat_messages(given, "llm.input_messages.")
        facts.output = facts.output or _flat_messages(given, "llm.output_messages.")
    if facts.kind == "run":
        facts.agent = facts.agent or given.get("graph.node.id")
    facts.tool = facts.tool or given.get("tool.name")
    facts.input, facts.output = (
        _shown(given.get("input.value")) if facts.input is None else facts.input,
        _shown(given.get("output.value")) if facts.output is None else facts.output,
    )


def _numbered(attributes: Attributes, prefix: str) -> list[Attributes]:
    """Rebuild a list that was flattened into the attributes `<prefix><index>.<key>`."""
    items: dict[int, Attributes] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 8:
                items.setdefault(int(index), {})[rest.removeprefix("message.")] = value
    return [items[index] for index in sorted(items)]


def _flat_message(flat: Attributes) -> Attributes:
    parts = [
        _shown(value) or "" if found[1] == "text" else "[image]"
        for key, value in flat.items()
        if (found := _PART.match(key))
    ]
    calls = [
        {
            "id": first(call, "tool_call.id", "id"),
            "name": first(call, "tool_call.function.name", "name"),
            "arguments": first(call, "tool_call.function.arguments", "arguments"),
        }
        for call in _numbered(flat, "tool_calls.")
    ]
    return {
        "role": first(flat, "role"),
        "content": _shown(first(flat, "content")) or "\n".join(map(str, parts)),
        "tool_calls": calls,
        "tool_call_id": first(flat, "tool_call_id"),
    }


def _flat_messages(attributes: Attributes, prefix: str) -> list[Attributes] | None:
    """Return the messages. The first may be missing, as SDKs keep only the last 128 attributes by default."""
    return [_flat_message(flat) for flat in _numbered(attributes, prefix)] or None


def _shown(value: Any) -> Any:
    return None if value == "__REDACTED__" else value


_TRACELOOP = "traceloop.association.properties."
_TRACELOOP_KINDS: dict[str, Kind] = {"tool": "tool", "agent": "run", "workflow": "run"}


def _openllmetry(span: Span, facts: Facts) -> None:
    """Read OpenLLMetry (Traceloop), from its decorators, LangChain and model clients."""
    given = span.attributes
    facts.session = facts.session or first(given, f"{_TRACELOOP}session_id", f"{_TRACELOOP}thread_id")
    facts.user = facts.user or given.get(f"{_TRACELOOP}user_id")
    facts.label = given.get("traceloop.workflow.name") or facts.label
    if given.get("llm.request.type") == "chat" or "gen_ai.prompt.0.role" in given:
        facts.kind = "model"
    if facts.kind == "model":
        facts.input = facts.input or [_flat_message(each) for each in _numbered(given, "gen_ai.prompt.")]
        facts.output = facts.output or [
            _flat_message(each) for each in _numbered(given, "gen_ai.completion.")
        ]
    if (kind := word(given, "traceloop.span.kind")) not in _TRACELOOP_KINDS:
        return
    facts.kind, name = _TRACELOOP_KINDS[kind], given.get("traceloop.entity.name")
    facts.tool = facts.tool or name
    if kind == "agent":
        facts.agent = facts.agent or name
    facts.input = _unwrapped(given.get("traceloop.entity.input") or facts.input, "inputs", "input_str")
    facts.output = _unwrapped(given.get("traceloop.entity.output") or facts.output, "outputs", "output")


def _unwrapped(value: Any, *keys: str) -> Any:
    """Pick the value out of the callback arguments that the LangChain instrumentation records."""
    record = parsed(value)
    if isinstance(record, dict) and "kwargs" in record and record.keys() & keys:
        return first(record, *keys)
    return value


_LANGFUSE_KINDS: dict[str, Kind] = {
    "tool": "tool",
    "agent": "run",
    "chain": "chain",
    "span": "chain",
    "generation": "model",
}


def _langfuse(span: Span, facts: Facts) -> None:
    given = span.attributes
    facts.session = facts.session or given.get("langfuse.session.id")
    facts.user = facts.user or given.get("langfuse.user.id")
    facts.label = given.get("langfuse.trace.name") or facts.label
    facts.is_root = given.get("langfuse.internal.is_app_root") is True
    if not (kind := word(given, "langfuse.observation.type").lower()):
        return
    facts.kind = _LANGFUSE_KINDS.get(kind, "other")
    if facts.kind == "run":
        facts.agent = facts.agent or span.name
    elif facts.kind == "chain":
        facts.label = facts.label or span.name
    facts.input = first(given, "langfuse.observation.input", "langfuse.trace.input") or facts.input
    facts.output = first(given, "langfuse.observation.output", "langfuse.trace.output") or facts.output
    if facts.kind == "model" and isinstance(messages := parsed(facts.input), list):
        # The LangChain handler lists the tools' definitions as further messages.
        facts.input = [each for each in messages if not isinstance(first(each, "content"), dict)]
    if facts.kind == "model" and isinstance(parsed(facts.output), str):
        facts.output = [{"role": "assistant", "content": facts.output}]
    if given.get("langfuse.observation.level") == "ERROR":
        facts.failed = True
        facts.error = facts.error or cut(given.get("langfuse.observation.status_message"))


_GENERATES = re.compile(r"ai\.(?:generate|stream)(?:Text|Object)(\.do\w+)?")
_CONTEXTS = ("ai.telemetry.metadata.", "ai.settings.context.")
_VERCEL_SESSION = [context + key for context in _CONTEXTS for key in ("sessionId", "session_id", "threadId")]
_VERCEL_USER = [context + key for context in _CONTEXTS for key in ("userId", "user_id")]


def _vercel(span: Span, facts: Facts) -> None:
    """Read the AI SDK's `ai.*` attributes. Since version 7, its default spans are GenAI's."""
    given = span.attributes
    facts.session, facts.user = (
        facts.session or first(given, *_VERCEL_SESSION),
        facts.user or first(given, *_VERCEL_USER),
    )
    if not (operation := word(given, "ai.operationId")):
        return
    facts.agent = facts.agent or given.get("ai.telemetry.functionId")
    if operation == "ai.toolCall":
        facts.kind, facts.tool = "tool", given.get("ai.toolCall.name")
        facts.input = first(given, "ai.toolCall.args", "ai.toolCall.input")
        facts.output = first(given, "ai.toolCall.result", "ai.toolCall.output")
    elif found := _GENERATES.fullmatch(operation):
        facts.kind = "model" if found[1] else "run"
        facts.input = first(given, "ai.prompt.messages", "ai.prompt")
        text = first(given, "ai.response.text", "ai.response.object")
        if given.get("ai.response.finishReason") != "tool-calls":
            facts.output = text and [{"role": "assistant", "content": text}]


_LANGFUSE = "langfuse.observation.metadata."
_LANGCHAIN_KEYS = ("lc_agent_name", "langgraph_node", "ls_integration", "is_langchain_root")
_LANGCHAIN_IDS = ("session_id", "thread_id", "user_id", "userId")
# What a graph or a chain is called when its author gave it no name.
_UNNAMED = ("LangGraph", "Runnable", "AgentExecutor")


def _langchain(span: Span, facts: Facts) -> None:
    """Go by LangChain's metadata, as instrumentations take any step with "agent" in its name for one."""
    metadata = _langchain_metadata(span.attributes)
    facts.session = facts.session or first(metadata, "session_id", "thread_id")
    facts.user = facts.user or first(metadata, "user_id", "userId")
    if not (span.scope.endswith(".langchain") or first(metadata, *_LANGCHAIN_KEYS)):
        return
    facts.output_is_state = True
    if "langgraph_node" in metadata and facts.kind in ("run", "chain"):
        facts.kind, facts.agent, facts.label = "other", None, None
    elif facts.kind in ("run", "chain") and not span.name.startswith("invoke_agent"):
        name = span.attributes.get("traceloop.entity.name") or span.name
        if metadata.get("ls_integration") in ("langgraph", "langchain_create_agent"):
            facts.kind, facts.agent = "run", facts.agent or name
        else:
            facts.label = facts.label or name
    facts.agent = metadata.get("lc_agent_name") or facts.agent
    facts.agent, facts.label = (
        None if str(name).startswith(_UNNAMED) else name for name in (facts.agent, facts.label)
    )


def _langchain_metadata(attributes: Attributes) -> Attributes:
    given = parsed(attributes.get("metadata"))
    metadata = dict(given) if isinstance(given, dict) else {}
    for key in (*_LANGCHAIN_KEYS, *_LANGCHAIN_IDS):
        if (value := first(attributes, _TRACELOOP + key, _LANGFUSE + key)) is not None:
            # Langfuse writes each value as JSON.
            metadata[key] = str(value).strip('"')
    return metadata


_AGENTS_ERROR = re.compile(r"""([^{]{1,200}): \{.{0,300}'error': (['"])(.*)\2\}""", re.DOTALL)


def _openai_agents(span: Span, facts: Facts) -> None:
    """Read the errors that OpenInference writes as `<message>: <a Python dict>`."""
    if span.scope.endswith(".openai_agents") and (found := _AGENTS_ERROR.fullmatch(facts.error[:20_000])):
        facts.error = f"{found[1]}: {found[3]}".replace("\\n", "\n")


def _pydantic_ai(span: Span, facts: Facts) -> None:
    """Read what Pydantic AI adds to the GenAI conventions, and its older versions' names."""
    given = span.attributes
    if facts.kind == "tool":
        facts.input = facts.input or given.get("tool_arguments")
        facts.output = given.get("tool_response", facts.output)
        if deferral := given.get("pydantic_ai.tool.deferral.name"):
            facts.error = facts.error or cut(deferral)
        if word(given, "logfire.msg").startswith("running output function"):
            facts.kind = "other"  # Its result is the run's answer.
    elif "pydantic_ai.all_messages" in given or ("agent_name" in given and span.scope == "pydantic-ai"):
        facts.kind, facts.agent = "run", facts.agent or given.get("agent_name")
        answer = given.get("final_result")
        # A run that waits for approval returns the calls that it has put off.
        if answer is not None and first(parsed(answer), "approvals") is None:
            facts.output = [{"role": "assistant", "content": cut(answer)}]
        messages = parsed(first(given, "pydantic_ai.all_messages"))
        start = given.get("pydantic_ai.new_message_index", 0)
        if isinstance(messages, list) and isinstance(start, int):
            # The messages before `start` are earlier turns, and later user messages are retry prompts.
            facts.input = [each for each in messages[start:] if word(each, "role") != "system"][:1]


def _google_adk(span: Span, facts: Facts) -> None:
    """Read the `gcp.vertex.agent.*` attributes, where ADK's first schema puts content."""

    def own(key: str) -> Any:
        value = span.attributes.get(f"gcp.vertex.agent.{key}")
        return None if value == "{}" else value

    facts.session = facts.session or own("session_id")
    if facts.tool in ("(merged tools)", "(merged)"):
        facts.kind = "other"  # It repeats parallel calls, each of which has its own span.
    elif facts.kind == "tool":
        facts.input, facts.output = facts.input or own("tool_call_args"), own("tool_response") or facts.output
        if facts.error == "TOOL_ERROR":
            facts.error = ""  # Only the result says what went wrong.
        response = parsed(facts.output)
        if isinstance(response, dict) and response.get("name") == facts.tool and "response" in response:
            facts.output = response["response"]
    elif own("llm_request"):
        facts.kind = "model"
        facts.input, facts.output = facts.input or own("llm_request"), facts.output or own("llm_response")


def _smolagents(span: Span, facts: Facts) -> None:
    if "smolagents.max_steps" in span.attributes:
        name = span.name.removesuffix(".run")
        facts.agent = facts.agent or (None if name in ("CodeAgent", "ToolCallingAgent") else name)
    elif span.name == "FinalAnswerTool":
        facts.kind = "other"  # Its result is the run's answer.
    elif span.scope.endswith(".smolagents") and facts.kind != "tool":
        # Observations reach the model as user messages, and only the run's span has the task as it was given.
        facts.kind = "other"


def _crewai(span: Span, facts: Facts) -> None:
    """A crew's request is its first task, and its answer is that of its last."""
    given = span.attributes
    if facts.kind == "run" and "task_key" in given:
        # The input is the agent's configuration, whereas the output repeats the task.
        facts.input = first(parsed(facts.output), "description") or given.get("formatted_description")
    elif facts.kind == "chain" and "crew_key" in given:
        # The inputs only fill the gaps in the tasks' descriptions, but a task that fails reports none.
        facts.kind, facts.input = "run", facts.input if facts.failed else None
