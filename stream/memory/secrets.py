"""Masking of passwords, keys, tokens and card numbers.

The forms of vendors' keys come from detect-secrets. It reads source code, so the ways in which people
give a password in a sentence are added here.
"""

import re
from functools import cache
from importlib import import_module
from string import ascii_letters, digits
from typing import Any

from msgspec import Struct

from stream.text.words import FILLER

MASK = "[secret]"

_DETECTORS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "openai": "OpenAIDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
}
# These keys are newer than its rules.
_NEWER_PREFIXES = "sk-|[sr]k_(?:live|test)_|hf_|gsk_|xai-|npm_|whsec_|github_pat_|AIza"
_NEWER_KEYS = rf"(?<![A-Za-z0-9])(?:{_NEWER_PREFIXES})(?=[\w-]{{0,40}}\d)[\w-]{{16}}"
_KEY_LENGTH = 20
_LONG_ENOUGH, _ENOUGH_DIGITS = b"x" * _KEY_LENGTH, b"0" * 14
_KEY_CHARACTERS = f"{ascii_letters}{digits}_+/=.:-"
_LONG_RUN = re.compile(rf"[{_KEY_CHARACTERS}]{{{_KEY_LENGTH},}}")
_KEY_REST = re.compile(r"[\w+/=-]*(?:\.[\w+/=-]+)*")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{0,40}-----|\Z)", re.DOTALL
)
_IN_URL = re.compile(r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@[\w\[])")
# The flags with which curl, the MySQL clients and sshpass take a password.
_IN_COMMAND = re.compile(
    r"""(\bcurl\b[^\n]{0,300}?[ ](?:-u|--user)[ =]["']?[^\s:]{1,100}:
      | \b(?:mysql|mariadb)[\w-]{0,12}[ ][^\n]{0,200}?(?<=[ ])-p["']?
      | \bsshpass[ ]-p[ ]?["']?
    )(?![$<{[]|\d+:\d)[^\s"'\\]{3,200}""",
    re.VERBOSE,
)
# The secret half of an AWS key has no form of its own, so it is known by the half beside it.
_AWS_SECRET = re.compile(r"(?<![\w/+])(?=[\w/+]*[A-Z])[A-Za-z0-9][A-Za-z0-9/+]{39}(?![\w/+])")
_CARD = re.compile(
    r"(?<![\w.-])(?:(?:[2-6]\d{3})([ -]?)\d{4}\1\d{4}\1\d{4}|3[04678]\d\d([ -]?)\d{6}\2\d{4,5})(?![\w-])"
)

_TRANSLATIONS = "passwort", "kennwort", "wachtwoord", "contraseña", "senha", "mot de passe", "пароль", "密码"
_PASSWORD = rf"pass(?:word|wd|code|[ _-]?phrase)|pwd?|{'|'.join(_TRANSLATIONS)}"
_NUMERIC = r"pin(?:[ _-]?(?:code|number))?|cv[vc]2?|security code"
_TOKEN = (
    r"(?:api|access|secret|private|licen[cs]e)[ _-]?key|secret|(?<!page_)(?<!page)token|authorization|bearer"
    r"|(?<=_)auth"
)
_PHRASE = r"(?:pass|seed|recovery|mnemonic)[ _-]?phrase"
# Each name of a secret has one of these, and most texts have none.
_HINTS = (
    "pass",
    "pw",
    "pin",
    "cv",
    "sec",
    "key",
    "token",
    "auth",
    "bearer",
    "phrase",
    "wort",
    "woord",
    "senha",
)
_ALL_HINTS = *_HINTS, *(each for each in _TRANSLATIONS if not each.isascii())
_NAME = re.compile(rf"(?:{_PASSWORD}|{_NUMERIC}|{_TOKEN})(?![a-z])")
_NAMED = re.compile(
    rf"""(?P<name>(?:(?<![a-z])|(?-i:(?=[A-Z][a-z])))
        (?-x:(?P<password>{_PASSWORD})|(?P<numeric>{_NUMERIC})|{_TOKEN})(?![a-z]))
    (?P<link>
        's[ ]?
      | (?:[ ](?:for|to|of|on|at|in|t?here|(?:i|we|you|that)\b(?![^.]{{0,60}}[ ]to[ ]))\b
          (?:[ ][\w'.@-]{{1,40}}){{0,5}}?)??
        (?:\\?["']?[ ]?(?:=>|[:=\uff1a是])
          |,?[ ](?:is|was|be|to|as|ist|es|est|é|lautet)(?:[ ](?:now|still|just))?:?(?=[ ]))
        [ ]?(?:(?:bearer|basic)[ ])?
      | [ ]
    )
    (?:(?P<quote>\\?["'`“])(?P<quoted>[^"'`”\n]{{1,200}}?)(?=\\?["'`”])|(?P<bare>[^\s"'`。\uff0c]{{1,200}}))""",
    re.IGNORECASE | re.VERBOSE,
)
_BARE, _CLOSING = re.compile(r"""[^\s"'`。\uff0c]+"""), ".,;:!?)}]\\"
_NAMED_AFTER = re.compile(
    r"(?<!\S)\S{4,64}(?= (?:is|as) (?:my|the|our) (?:[\w-]{1,20} ){0,2}(?:password|passcode|pin)\b)",
    re.IGNORECASE,
)
_FIELD = re.compile(rf"(?:.*[_.-])?(?:{_PASSWORD}|{_NUMERIC}|{_TOKEN})", re.IGNORECASE)
_WORDS = re.compile(
    rf"((?:(?P<phrase>{_PHRASE})|password)(?: is|:) )(?P<words>(?:[a-z]+ ){{1,23}}[a-z]+)(?=[.,;!\n]|$)",
    re.IGNORECASE,
)
_LOGIN = re.compile(
    r"(\b(?:cred(?:ential)?s|login(?: details|(?=[^/]{1,70} / )))(?: are| is|:) [\w.@-]{1,64}(?: / |[/:]))"
    r"(?=[^\s/]*\d)[^\s/]{4,64}(?<![.,])",
    re.IGNORECASE,
)
_ASKS_FOR_ONE = re.compile(
    rf"\b(?:what(?:'s|\u2019s| is| was| should)|enter|give|provide|tell|share|send|confirm|type|paste|have)"
    rf"(?: me| us)? (?:the|your|a) (?:[\w'-]+ ){{0,3}}(?:{_PASSWORD}|{_NUMERIC}|{_PHRASE}|api key|token)"
    r"(?:[?,.:]|$| (?:for|to|of|on|please|be|so)\b)"
    rf"|\b(?:what|which) (?:{_PASSWORD}|{_NUMERIC}) (?:did|do|are|have|would) you",
    re.IGNORECASE,
)
_NO_PLAIN_WORD = re.compile(r"(?<!\S)(?=\S*[\d@#$%&*_+=])\S{3,}(?<![.,?])")
_CLAUSE_END = re.compile(r"[.,;!?\n]|$| (?:and|but|so|if|by|btw|now)\b")
_CODE = re.compile(
    r"[A-Za-z_][A-Za-z_.]*[(\[]|[$%]?[{<]|\$[A-Z_]+$|(?:self|os|args|config|settings)\.|\[secret|\*+$"
)
# What is said about a password, and so is not one.
_REMARK = re.compile(
    r"\w+(?:ed|ing)|(?:in)?(?:correct|valid|secure)|wrong|right|weak|strong|short|long|empty|blank|optional|private|safe|fine|ok(?:ay)?"
    r"|good|bad|old|new|same|different|unknown|lost|stolen|set|reset|here|there|it|that|this|me|you|null|none|true|false|str(?:ing)?|what",
    re.IGNORECASE,
)
_IN_KEYS = bytes(ord("x" if chr(byte) in _KEY_CHARACTERS else " ") for byte in range(256))
_DIGITS = bytes(ord("0" if chr(byte) in digits else " ") for byte in range(256))


def mask_text(text: str) -> str:
    """Return the text with MASK in place of each secret.

    >>> mask_text("My password is Tr0ub4dor&3, and the card is 4111 1111 1111 1111.")
    'My password is [secret], and the card is [secret].'
    """
    # Searches for plain strings rule out most texts, at a fraction of the patterns' cost.
    lowered, raw = text.lower(), text.encode("utf-8", "replace")
    has_hint = _has_hint(lowered)
    if has_hint and "private key" in lowered:
        text = _PRIVATE_KEY.sub(MASK, text)
    if "@" in text and "://" in text:
        text = _IN_URL.sub(rf"\1{MASK}", text)
    # `find` is quicker than `in`, which first tries its bytes as an integer.
    if raw.translate(_IN_KEYS).find(_LONG_ENOUGH) >= 0:
        text = _LONG_RUN.sub(_without_keys, _AWS_SECRET.sub(MASK, text) if "AKIA" in text else text)
    if "-" in text and " -" in text and ("-u" in text or "-p" in text):
        text = _IN_COMMAND.sub(rf"\1{MASK}", text)
    if ("/" in text or ":" in text) and ("cred" in lowered or "login" in lowered):
        text = _LOGIN.sub(rf"\1{MASK}", text)
    if has_hint and ("phrase" in lowered or "password" in lowered):
        text = _WORDS.sub(_without_words, text)
    if raw.translate(_DIGITS, b" -").find(_ENOUGH_DIGITS) >= 0:
        text = _CARD.sub(lambda card: MASK if _passes_luhn(card[0]) else card[0], text)
    if has_hint and _NAME.search(lowered):
        text = _without_values(text)
        if "pass" in lowered or " pin" in lowered:
            text = _NAMED_AFTER.sub(lambda word: word[0] if word[0].isalpha() else MASK, text)
    return text


def asks_for_a_secret(question: str) -> bool:
    return _has_hint(question.lower()) and _ASKS_FOR_ONE.search(question) is not None


def mask_answer(question: str, answer: str) -> str:
    """Mask the answer to a question that asks for a secret.

    >>> mask_answer("What is your PIN?", "Sure, it's 4821.")
    "Sure, it's [secret]."
    """
    if not asks_for_a_secret(question) or MASK in answer:
        return answer
    if _is_unusual(answer.split()):
        return MASK + "?" * answer.endswith("?")
    return _NO_PLAIN_WORD.sub(MASK, answer)


def mask_fields(record: Struct, fields: tuple[str, ...]) -> bool:
    """Mask these fields of a record in place, however deeply they nest. Return whether any had a secret."""
    found = False
    for name in fields:
        value = getattr(record, name)
        if value and (hidden := mask_text(value) if type(value) is str else _masked(value)) != value:
            setattr(record, name, hidden)
            found = True
    return found


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, dict):
        return {key: MASK if _is_secret_field(key, each) else _masked(each) for key, each in value.items()}
    return list(map(_masked, value)) if isinstance(value, list) else value


def _is_secret_field(key: str, value: Any) -> bool:
    return type(value) in (str, int) and len(key) <= 64 and bool(value and _FIELD.fullmatch(key))


def _has_hint(lowered: str) -> bool:
    for hint in _HINTS if lowered.isascii() else _ALL_HINTS:  # noqa: SIM110 (`any` is slower)
        if hint in lowered:
            return True
    return False


def _without_keys(run: re.Match[str]) -> str:
    text = run[0]
    while key := _keys().search(text):
        rest = _KEY_REST.match(text, key.end())
        text = f"{text[: key.start()]}{MASK}{text[rest.end() if rest else key.end() :]}"
    return text


@cache
def _keys() -> re.Pattern[str]:
    detectors = (
        getattr(import_module(f"detect_secrets.plugins.{each}"), name) for each, name in _DETECTORS.items()
    )
    return re.compile("|".join([_NEWER_KEYS, *(each.pattern for it in detectors for each in it.denylist)]))


def _without_words(found: re.Match[str]) -> str:
    words = found["words"].split()
    is_secret = len(words) > 2 and found["phrase"] and words[0] not in ("too", "not", "in", "on")
    return found[1] + MASK if is_secret or _is_unusual(words) else found[0]


def _is_unusual(words: list[str]) -> bool:
    """Tell whether words cannot be a remark, as they lack any of the words that remarks are made of."""
    plain = [each.lower().strip(".,!?").replace("'", "") for each in words]
    return bool(words) and not any(each.encode() in FILLER or _REMARK.fullmatch(each) for each in plain)


def _without_values(text: str) -> str:
    parts, done = [], 0
    # What follows a name may be another name, as in "password token: ...", so the search goes on there.
    while found := _NAMED.search(text, done):
        start = found.start("quoted" if found["quoted"] else "bare")
        value = found["quoted"] or found["bare"].rstrip(_CLOSING)
        parts.append(text[done:start])
        done = start
        if _is_secret(found, value):
            parts.append(MASK)
            whole = _BARE.match(text, start)
            done += len(whole[0].rstrip(_CLOSING) if whole and found["bare"] else value)
    return "".join(parts) + text[done:]


def _is_secret(found: re.Match[str], value: str) -> bool:
    is_stated = found["link"] != " "
    if not value or _CODE.match(value):
        return False
    if found["numeric"]:
        return value.isdecimal() and 3 <= len(value) <= 8
    if not found["password"]:
        return len(value) >= 8 and value.isascii() and any(map(str.isdigit, value)) and "://" not in value
    if found["quoted"] or not (value.replace("-", "").isalpha() and value[1:].islower()):
        return len(value) >= 4 and (is_stated or bool(found["quoted"]) or any(map(str.isdigit, value)))
    # A plain word is a password only where it is all that is said.
    ends_clause = _CLAUSE_END.match(found.string, found.start("bare") + len(value)) is not None
    return is_stated and ends_clause and len(value) >= 4 and not _REMARK.fullmatch(value)


def _passes_luhn(card: str) -> bool:
    backwards = [int(each) for each in reversed(card) if each.isdecimal()]
    return sum(backwards[::2] + [sum(divmod(2 * each, 10)) for each in backwards[1::2]]) % 10 == 0
