"""Whether a tool's result reports a failure. Chat messages have no flag for that."""

import json
import re

# Only the start counts: a log or a search result may well mention errors.
_OPENING = re.compile(
    r"\W{0,4}(?:(?i:error|exception|fatal|failure)(?:\s*[:!\](]|\s+-|\s*$|\s+\d{3}\b)"
    r"|(?i:error (?:(?!handling)\w+ing|in|while|code|occurred)\b|failed(?: to| with|:(?! *0\b)|\W*$))"
    r"|(?i:an (?:unexpected )?error (?:has )?occurred)"
    r"|[\w.]{1,100}(?:Error|Exception)(?:[:(]|\s*$)"
    r"|Traceback \(most recent call last\))"
)


def reads_as_failure(result: str) -> bool:
    text = result.strip()
    if not text.startswith("{"):
        return _OPENING.match(text) is not None
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return (
        any(fields.get(key) for key in ("error", "is_error", "isError"))
        or any(fields.get(key) is False for key in ("success", "ok"))
        or fields.get("status") in ("error", "ERROR")
    )
