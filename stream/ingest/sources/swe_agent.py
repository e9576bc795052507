"""A trajectory of SWE-agent (`.traj`) or of mini-SWE-agent (`.traj.json`)."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from stream.calls.outcomes import is_declined
from stream.errors import RejectedError
from stream.ingest.adapters import Format, Reading, Unpacked
from stream.ingest.content import readable, text_of
from stream.ingest.conversation import failure, read_transcript
from stream.ingest.loose_json import MAX_BUNDLE_BYTES, MAX_BUNDLE_ITEMS, check_bundle, cut_name, first, word
from stream.ingest.messages import ChatMessage, Skip, ToolOutput, ToolUse
from stream.schema.limits import MAX_TEXT_LENGTH

# The task stands inside a template that is the same in every run.
_TASK_START = re.compile(r"<pr_description>|^ISSUE:$|^Please solve this issue:", re.MULTILINE)
_TASK_END = re.compile(r"</pr_description>|^INSTRUCTIONS:$|^You can execute bash commands", re.MULTILINE)
_ACTION = re.compile(
    r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```|<(mswea_bash_command)>(.*?)</\2>", re.DOTALL
)
_RESULT = re.compile(r"(?:Observation:)?\s*<returncode>")
_TIMED_OUT = re.compile(
    r"(?:The (?:last )?)?[Cc]ommand (?:<command>.*?</command> )?timed out(?:.*?<output>(.*)</output>)?",
    re.DOTALL,
)
_FORMAT_ERROR = re.compile(r"(?i)Please always provide EXACTLY ONE action|Format error|Tool call error")
_INTERRUPTION = re.compile(r"Interrupted by user: |The user added a new task: ")


def _recognises(document: Any) -> bool:
    messages = document if isinstance(document, list) else first(document, "messages")
    # Early versions of mini-SWE-agent name no format, and some save only the messages.
    if isinstance(messages, list) and (
        word(document, "trajectory_format").startswith("mini-swe-agent")
        or any(
            word(each, "role") == "user" and _RESULT.match(word(each, "content")) for each in messages[:12]
        )
    ):
        return True
    steps = first(document, "trajectory")
    return isinstance(steps, list) and any(isinstance(step, dict) and "action" in step for step in steps[:3])


def _read(document: Any, position: str, reading: Reading) -> Iterable[Unpacked]:
    document = {"messages": document} if isinstance(document, list) else document
    is_mini = not isinstance(document.get("trajectory"), list)
    steps = document["messages" if is_mini else "trajectory"]
    check_bundle(len(steps), MAX_BUNDLE_ITEMS // 2, "steps")
    messages = list(_mini_messages(steps) if is_mini else _messages(document.get("history"), steps))
    run = {
        "agent_id": "mini-swe-agent" if is_mini else "swe-agent",
        "session_id": document.get("instance_id"),
    }
    # Submitting says nothing of whether the patch is right, but any other end is a failure.
    if (status := word(document.get("info"), "exit_status")) and status.lower() != "submitted":
        messages.append(ChatMessage("assistant", [f"The run ended with {status}."]))
        run |= failure(status)
    return read_transcript(run | document, messages, position, reading)


def _messages(history: Any, steps: list[Any]) -> Iterator[ChatMessage]:
    """Yield the task from the history, and then the steps, which the rest of the history only repeats."""
    for entry in history if isinstance(history, list) else ():
        if word(entry, "role") == "user" and not entry.get("is_demo"):
            yield ChatMessage("user", [_task(entry.get("content"))])
            break
        yield ChatMessage("system", [Skip.SYSTEM_PROMPT])
    for index, step in enumerate(steps):
        if not isinstance(step, dict):
            raise RejectedError(
                "invalid_field", f"trajectory[{index}]: expected an `action` and `observation`"
            )
        thought, words = readable(first(step, "thought", "response")), word(step, "action").split(None, 1)
        if not words:
            yield ChatMessage("assistant", [thought])
            continue
        call = ToolUse(None, cut_name(words[0]), "".join(words[1:]).strip())
        yield ChatMessage("assistant", [thought, call])
        yield ChatMessage("tool", [ToolOutput(call, step.get("observation"))])


def _mini_messages(messages: list[Any]) -> Iterator[Any]:
    """Yield mini-SWE-agent's messages. Without tool calls, a command's output is in the user's turn."""
    has_task, command = False, None
    for given in messages:
        role, text = word(given, "role"), text_of(first(given, "content", "output"), MAX_BUNDLE_BYTES)
        is_reply = role in ("user", "tool") or word(given, "type") == "function_call_output"
        if role == "user" and not has_task:
            has_task = True
            yield ChatMessage("user", [_task(text)])
        elif is_reply and (result := _mini_result(given, text, command)):
            yield ChatMessage("tool", [result])
        elif role == "user" and (said := _INTERRUPTION.match(text)):
            yield ChatMessage("user", [readable(text[said.end() :])])
        elif role in ("user", "exit") or (is_reply and first(given, "extra")):
            yield ChatMessage("system", [Skip.BOOKKEEPING])
        elif first(given, "object") == "response" and isinstance(given.get("output"), list):
            yield from given["output"]
        else:
            command = _command(given, text)
            yield given


def _command(message: Any, text: str) -> Any:
    if isinstance(actions := first(first(message, "extra"), "actions"), list) and actions:
        return first(actions[0], "command")
    found = _ACTION.findall(text[:MAX_TEXT_LENGTH])
    return (found[0][0] or found[0][2]).strip() if len(found) == 1 else None


def _mini_result(given: dict[str, Any], text: str, command: Any) -> ToolOutput | None:
    extra, call = (
        given.get("extra"),
        ToolUse(cut_name(first(given, "tool_call_id", "call_id")), "bash", command),
    )
    if word(extra, "interrupt_type") == "FormatError" or _FORMAT_ERROR.match(text):
        problem = re.search(r"<error>\s*(.*)", text) or re.match(r"\s*(.*)", text)
        return ToolOutput(ToolUse(None, "bash", None), f"Format error: {problem[1] if problem else ''}", True)
    raised = word(extra, "exception_info")
    if raised == "action was not executed":
        return None
    if (timeout := _TIMED_OUT.match(text)) or "timed out" in raised:
        output = timeout[1] if timeout else word(extra, "raw_output")
        return ToolOutput(call, f"The command timed out\n{(output or '').strip()}", True)
    if type(code := first(extra, "returncode")) is int and "raw_output" in (extra or ()):
        return ToolOutput(call, f"{raised}\n{word(extra, 'raw_output')}".strip(), exit_code=code)
    return ToolOutput(call, text) if "returncode" in text[:2_000] or is_declined(text) else None


def _task(content: Any) -> str:
    after_start = _TASK_START.split(text_of(content), 1)[-1]
    return _TASK_END.split(after_start, 1)[0].strip()


FORMAT = Format("SWE-agent trajectory", "a SWE-agent `trajectory`", _recognises, _read)
