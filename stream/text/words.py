"""The words of a text. The word lists are English."""

import re
from string import ascii_letters, ascii_uppercase, digits
from unicodedata import normalize
from zlib import crc32

VOCABULARY_BITS = 2**18

_HEAD, _TAIL = 400, 200

_QUESTION = re.compile(r"\?(?!\w)")
_KEPT = f"{ascii_letters}{digits}?!".encode()
# Bytes outside ASCII become capitals, so that words of any script are alphabetic and match no English one.
_PLAIN = (
    bytes(byte if byte in _KEPT else ord(" ") for byte in range(128)).lower()
    + (ascii_uppercase.encode() * 5)[:128]
)
# No word spans one of these bytes.
SEPARATORS = bytes(byte for byte in range(128) if byte not in _KEPT + b"'")
_TYPOGRAPHY = {"\u2019": "'", "\uff1f": "?", "\uff01": "!"} | dict.fromkeys(
    "\u2018“”—\u2013…\xa0。\uff0c", " "
)
_SPACING = {"?": " ? ", "!": " ! ", "Error": " Error", "Exception": " Exception"}

# These scripts put no spaces between words. As in search engines, each pair of neighbouring characters
# stands for a word, but a run of one Japanese syllabary is taken whole.
_KANA = "[\\u3041-\\u309f]+|[\\u30a1-\\u30fa\\u30fc-\\u30ff]+"
_PAIRED = (
    "[\\u3005\\u3400-\\u9fff\\U00020000-\\U000323af"  # Han
    "\\u0e00-\\u0fff\\u1000-\\u109f\\u1780-\\u17ff]+"  # Thai, Lao, Tibetan, Myanmar and Khmer
)
_UNSPACED = re.compile(f"({_KANA})|({_PAIRED})|[\\u3000\\u3001\\u3008-\\u3011\\u30fb]")

# Function words, acknowledgements, greetings and signs of life: a text of only these says nothing new.
FILLER = frozenset(
    b"""
    ? ! a an the this that these those some any all each every both other another such no not nor none
    i me my mine we us our you your yours he him his she her it its they them their one there here
    im ive id ill youre youve youll hes shes weve theyre thats theres whats lets s t m d re ve ll
    am is are was were be been being do does did done have has had having can could will would shall
    should may might must dont doesnt didnt isnt arent wasnt cant wont get gets got go going
    and or but if so as than then because while of to in on at by for from with about into over up
    down out off what which who when where why how too very just also really quite much more most now
    again still ever even only well like lot
    ok okay k yes yeah yep yup nope sure right alright fine good great nice cool perfect thanks thank
    thx please welcome sorry see know think mean understood understand noted gotcha roger copy ack
    acknowledged agreed agree sounds makes sense exactly indeed course oh ah um uh hm hmm mm haha lol
    hi hello hey bye goodbye heartbeat idle ping pong alive nothing
    """.split()
)


def words_of(text: str) -> list[bytes]:
    """Return the words in lower case and without apostrophes. `?` and `!` count as words.

    >>> b" ".join(words_of("Wait, what?! It's a KeyError."))
    b'wait what ? ! its a key error'
    >>> words_of("数据库") == words_of("数据 据库")
    True
    """
    text = abridged(text)
    if not text.isascii():
        text = _UNSPACED.sub(_spaced, normalize("NFC", text))
        for old, new in _TYPOGRAPHY.items():
            text = text.replace(old, new)
    for old, new in _SPACING.items():
        text = text.replace(old, new)
    return text.encode().translate(_PLAIN, b"'").split()


def abridged(text: str) -> str:
    """Return the start and the end of a long text, since they hold its subject and its outcome."""
    return text if len(text) <= _HEAD + _TAIL + 1 else f"{text[:_HEAD]} {text[-_TAIL:]}"


def _spaced(match: re.Match[str]) -> str:
    kana, run = match.groups("")
    pairs = [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
    return f" {kana or ' '.join(pairs)} "


def asks_question(text: str | None) -> bool:
    """Return whether a text has a question mark, other than inside a word or a URL."""
    return text is not None and "?" in text and _QUESTION.search(text) is not None


def vocabulary_place(word: bytes) -> int:
    """Return the word's bit in a vocabulary."""
    return crc32(word) % VOCABULARY_BITS
