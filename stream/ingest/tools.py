"""A tool call's episode, from a result in any producer's wrapping."""

import re
from typing import Any

from xxhash import xxh32_hexdigest

from stream.calls.outcomes import (
    EXIT_KEYS,
    has_failed,
    is_declined,
    is_pause,
    opens_like_an_error,
    root_cause,
)
from stream.calls.shell import ShellResult, without_header
from stream.calls.tool_calls import ToolCall, only_reads, shortened
from stream.ingest.content import layers, readable, text_of
from stream.ingest.loose_json import MAX_ADAPTED_TEXT, cut, cut_name, first, present, unquoted

_UNCUT = 2**31
_MEDIA_NAMES = re.compile(r"^\[[a-z_-]{3,20}\]\n", re.MULTILINE)
_MESSAGE_KEYS = ("error", "error_message", "errorMessage", "errorText", "message", "detail", "stderr")
_OUTPUT_KEYS = ("exception_info", "output", "output_head", "output_tail", "stdout", "stderr")


def tool_episode(
    name: Any,
    arguments: Any,
    result: Any,
    failed: bool | None = None,
    error: Any = None,
    exit_code: int | None = None,
) -> dict[str, Any]:
    """Return the fields of the episode `name(arguments) -> result`.

    `error` is an exception or a status that was reported beside the result. `failed` is the producer's own
    verdict; leave it None where a source only has a default.

    >>> tool_episode("refund", {"order": 12}, "The gateway refused it", failed=True)["content"]
    'refund({"order": 12}) -> failed: The gateway refused it'
    """
    # Codex also puts its header, without an exit code, before the result of an MCP tool.
    if isinstance(result, str) and (inner := without_header(result)) and inner.exit_code is None:
        result = inner.output
    tool, found = cut_name(name) or "tool", list(layers(result))
    shown, objects = arguments_text(tool, arguments), [each for each in found if isinstance(each, dict)]
    text, reported = text_of(result, _UNCUT), _message(error)
    if shell := _shell_result(tool, objects) or without_header(text, worked=failed is False):
        text, exit_code = shell.output, shell.exit_code if exit_code is None else exit_code
    words = _MEDIA_NAMES.sub("", text)
    stated = True if failed is None and error else failed
    worked: bool | None = True
    failure = None
    if is_pause(reported or (_message(found[-1]) if objects else "")):
        text = f"paused: {reported}" if reported else text
    elif is_declined(words) or is_declined(reported):
        worked, text = None, text or reported  # The call did not run.
    elif has_failed(ToolCall(tool, shown, words), stated=stated, exit_code=exit_code, objects=objects):
        if exit_code and not reported:
            failure = root_cause(words) or f"exit code {exit_code}"
        else:
            failure = (reported or _MEDIA_NAMES.sub("", _message(found[-1])) or words).strip() or "error"
        worked, text = False, f"{failure} {text}".rstrip() if reported and failure not in text else text
        text = text if opens_like_an_error(text) else f"failed: {text or failure}"
    trace = {"success": worked, "tools_called": [tool], "tool_results": {tool: worked}}
    return {
        "content": _within_limit(f"{call_text(tool, shown)} -> {text}".rstrip()),
        "context": tool,
        "role": "tool",
        "trace": present(trace | {"error_message": failure and cut(failure)}),
    }


def call_text(tool: str, arguments: str) -> str:
    return f"{tool}({arguments})" if arguments else tool


def arguments_text(tool: str, arguments: Any) -> str:
    """Write arguments as they were given, because models often write invalid JSON there."""
    whole = cut(unquoted(arguments), _UNCUT) if arguments else ""
    return shortened(tool, whole, readable(whole, _UNCUT))


def _within_limit(content: str) -> str:
    """Cut a long result. A hash of the whole stays, or results that differ only late would be a loop."""
    if len(content) <= MAX_ADAPTED_TEXT:
        return content
    mark = f"#{xxh32_hexdigest(content.encode(errors='replace'))}…"
    return cut(content, MAX_ADAPTED_TEXT - len(mark)) + mark


def _shell_result(tool: str, objects: list[dict[str, Any]]) -> ShellResult | None:
    """Find a command's output and exit code in an object that has them."""
    for fields in objects:
        code = first(fields, *EXIT_KEYS)
        code = first(fields.get("metadata"), "exit_code") if code is None else code
        outputs = [fields[key] for key in _OUTPUT_KEYS if isinstance(fields.get(key), str)]
        is_bare = fields.keys() <= {*EXIT_KEYS, *_OUTPUT_KEYS}
        is_looked_up = only_reads(tool) and "id" in fields
        if type(code) is int and (outputs or is_bare) and not is_looked_up:
            return ShellResult(readable("\n".join(filter(None, outputs)), _UNCUT), code)
    return None


def _message(error: Any) -> str:
    """Return the text of an error, which may be an object with a message inside."""
    for _ in range(3 if isinstance(error, dict) else 0):
        inner = first(error, *_MESSAGE_KEYS)
        error = inner if isinstance(inner, str | dict) else error
    return text_of(error) if error and error is not True else ""
