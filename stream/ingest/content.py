"""The readable text of any provider's content or tool result, and the part of a turn that a user typed."""

import re
from collections.abc import Iterator
from typing import Any

from stream.ingest.loose_json import MAX_ADAPTED_TEXT, cut, first, parsed, word

REASONING = frozenset({"thinking", "redacted_thinking", "reasoning", "reasoning-file"})

_DEEPEST = 8
_TEXT_TYPES = {"text", "input_text", "output_text", "summary_text", "refusal", "text-plain", "user-prompt"}
# How the Vercel AI SDK labels the `value` of a tool's output.
_OUTPUT_TYPES = {"json", "content", "error-text", "error-json"}
_MEDIA_TYPE = re.compile(
    r"(?:input_|output_)?(?:image|audio|video|file|document|media|blob|binary|uri|computer_screenshot)"
    r"(?:[-_](?:url|data|file|id))?|resource_link|container_upload"
)
_MEDIA_BODY = (
    "source",
    "data",
    "base64",
    "modality",
    "file_id",
    "fileId",
    "file_data",
    "file_url",
    "image_url",
)
_MIME_KEYS = ("mimeType", "mime_type", "mediaType", "media_type")
# Gemini and Bedrock name a part by its one key.
_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data")
_BEDROCK_MEDIA = ("image", "document", "video")
_WRAPPERS = {"text", "content", "result", "output", "response", "error", "json"}
# Keys that may stand beside a wrapper's content without being data.
_BESIDE = {
    *("isError", "is_error", "structuredContent", "structured_content", "_meta", "meta", "resultType"),
    *("toolUseId", "thought", "thoughtSignature", "thought_signature", "annotations", "cache_control"),
}

_DATA_URL = re.compile(r"data:(\w{1,20})/[\w.+;=-]{1,100};base64,[\w+/=\\-]*")
# JSON within JSON has more backslashes. Characters that JSON must escape stay as they are.
_ESCAPES = re.compile(r"(?:\\{1,8}u(?!00[0-9])[0-9a-fA-F]{4})+")
_LONG_WORD = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{200,}={0,2}")
_PYTHON_FRAMES = re.compile(r"Traceback \(most recent call last\):[ \t\r]*(?:\n[ \t].*)+\n(?=\S)")
_OTHER_FRAMES = re.compile(r"\n[ \t]{1,16}at \S.{0,500}:\d+\)?(?=\r?\n|$)")

_HOOK = r"[\w-]{1,40}[-_]hook|hook[-_]\w{1,40}"
_TAGS = (
    rf"environment_(?:context|details)|user_instructions|session_context|turn_aborted|skill|ide_\w+|{_HOOK}"
    r"|local-command-\w+|bash-(?:input|stdout|stderr)|command-message|\w{1,20}[-_]notification"
    r"|teammate-message|user_shell_command|system-reminder"
)
# A person may name such a tag in a sentence, so only a reminder that is closed counts within a line.
_BLOCK = re.compile(
    rf"(?:^[ \t]*|(?<=>))<({_TAGS})(?: [^<>]{{0,200}})?>.*?(?:</\1>|\Z)"
    rf"|<(system-reminder|{_HOOK})(?: [^<>]{{0,200}})?>(?:(?!<\2).)*?</\2>",
    re.DOTALL | re.MULTILINE,
)
# From a line that starts so, the rest of the text is the program's.
_REST = re.compile(
    r"^(?:\A\s*(?:# AGENTS\.md instructions|Caveat: The messages below were generated"
    r"|This session is being continued from a previous conversation)"
    r"|Read the output file to retrieve the result:|Full transcript available at:"
    r"|(?:(?:Subagent)?(?:Stop|Start)|Session[A-Z]\w+|UserPromptSubmit|P(?:re|ost)[A-Z]\w+|TeammateIdle"
    r"|TaskCompleted|Notification|Setup)(?::\S+)? (?:hook [a-z ]{1,30}|operation blocked by hook):).*",
    re.DOTALL | re.MULTILINE,
)
# A slash command and its arguments were typed, but not their tags.
_MARK = re.compile(r"</?command-(?:name|args)>|\[Request interrupted by user[\w ]{0,20}\]")


def text_of(value: Any, length: int = MAX_ADAPTED_TEXT) -> str:
    """Remove envelopes, name media, and leave out reasoning, base64 and the frames of a traceback.

    JSON that is a tool's own data stays JSON.

    >>> text_of('{"content": [{"type": "image", "data": "AAAA"}, {"type": "text", "text": "Declined"}]}')
    '[image]\\nDeclined'
    >>> text_of({"order": "A17"})
    '{"order": "A17"}'
    """
    return readable(_text(value, _DEEPEST), length)


def readable(value: Any, length: int = MAX_ADAPTED_TEXT) -> str:
    """Return any value as text without base64, stack frames or escaped letters. Envelopes are kept."""
    text = value if isinstance(value, str) else cut(value, 2**31)
    if "\\u" in text and text.startswith(("{", "[")):
        text = _ESCAPES.sub(_characters, text)
    if ";base64," in text:
        text = _DATA_URL.sub(r"[\1]", text)
    if len(text) >= 200:
        text = _LONG_WORD.sub(lambda found: "[base64]" if _is_base64(found[0]) else found[0], text)
    if "Traceback (" in text:
        text = _PYTHON_FRAMES.sub("", text)
    if " at " in text or "\tat " in text:
        text = _OTHER_FRAMES.sub("", text)
    return cut(text, length)


def layers(value: Any) -> Iterator[Any]:
    """Yield the value, and then the content of each envelope, from the outside in."""
    for _ in range(_DEEPEST):
        yield (value := parsed(value))
        if isinstance(value, list) and len(value) == 1 and is_part(value[0]):
            value = value[0]
        elif isinstance(value, dict) and (key := _content_key(value)):
            value = value[key]
        else:
            return


def is_reasoning(part: Any) -> bool:
    return (
        word(part, "type", "part_kind") in REASONING
        or first(part, "thought") is True
        or bool(first(part, "reasoningContent"))
    )


def media_name(part: dict[str, Any]) -> str | None:
    """Return a short name for a part that is an image, a sound or a file, or else None."""
    kind = word(part, "type", "kind")
    # An entry in a listing of files also has a type and a URL, but it has more keys and no media type.
    if _MEDIA_TYPE.fullmatch(kind) and (
        first(part, kind, *_MEDIA_BODY, *_MIME_KEYS) or part.keys() <= {"type", "url", "uri", "id", "detail"}
    ):
        return word(part, "modality")[:20] or ("image" if word(part, *_MIME_KEYS)[:5] == "image" else kind)
    if isinstance(inline := first(part, *_MEDIA_KEYS), dict):
        family = word(inline, *_MIME_KEYS).partition("/")[0]
        return family if family in ("image", "audio", "video") else "file"
    return next((key for key in _BEDROCK_MEDIA if len(part) == 1 and first(part.get(key), "source")), None)


def _text(given: Any, depth: int) -> str:
    value = parsed(given) if depth else None
    # The text `[]` is a tool's answer, whereas an empty list has no parts.
    if isinstance(value, list) and (any(map(is_part, value)) or given == []):
        return "\n".join(filter(None, (_text(part, depth - 1) for part in value)))
    if isinstance(value, dict):
        if is_reasoning(value) and is_part(value):
            return ""
        if name := media_name(value):
            return f"[{name}]"
        if key := _content_key(value):
            return _text(value[key], depth - 1)
    return cut(given, 2**31)


def is_part(value: Any) -> bool:
    """Return whether a value is a provider's wrapping of content, as opposed to data."""
    return isinstance(value, dict) and bool(
        word(value, "type", "part_kind") in REASONING or _content_key(value) or media_name(value)
    )


def _content_key(value: dict[str, Any]) -> str | None:
    """Return the key that holds an envelope's content, or None if the value is data."""
    kind = word(value, "type", "part_kind")
    keys: tuple[str, ...] = ()
    if kind in _TEXT_TYPES:
        keys = ("text", "content", "value", "refusal")
    elif kind in _OUTPUT_TYPES:
        keys = ("value",)
    elif kind == "resource" or (kind == "constructor" and "lc" in value):
        keys = ("resource", "kwargs")
    elif kind in ("human", "ai", "tool") or "tool_call_id" in value or "additional_kwargs" in value:
        keys = ("content", "data")
    elif word(value, "role") in ("user", "assistant", "model", "tool"):
        keys = ("content", "parts")
    elif "uri" in value and value.keys() <= {"uri", "text", "mimeType", "_meta"}:
        keys = ("text",)
    else:
        rest = [key for key in value if key not in _BESIDE and value[key] is not None]
        if "toolUseId" in value or first(value.get("metadata"), "exit_code") is not None:
            rest = [key for key in rest if key not in ("status", "metadata")]
        if len(rest) == 1 and rest[0] in _WRAPPERS:
            keys = (rest[0],) if value[rest[0]] != [] else ("structuredContent", "structured_content")
    return next((key for key in keys if value.get(key) is not None), None)


def _characters(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"[\\u]", "", escapes[0])).decode("utf-16-be", errors="replace")


def _is_base64(text: str) -> bool:
    """Return whether a text mixes cases and digits as base64 does, unlike a name, number or DNA."""
    sample = text[:400]
    return not (sample.islower() or sample.isupper() or sample.isalpha() or sample.isdigit())


def typed_by_user(text: str) -> str:
    """Return a user's text without reminders, hooks' output and the like.

    >>> typed_by_user("<system-reminder>a.py has changed</system-reminder>\\nNow test it.")
    'Now test it.'
    """
    typed = _MARK.sub("", _REST.sub("", _BLOCK.sub("", text) if "<" in text else text))
    return text if typed == text else typed.strip()
