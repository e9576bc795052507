"""Texts as words, and phrases found among them. The word lists are English."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from string import ascii_letters, ascii_uppercase, digits
from zlib import crc32

import numpy as np

from stream.scoring.arrays import Floats, Ints

VOCABULARY_BITS = 2**18

# Of a longer text, the start and the end are read: that is where the point and the verdict stand.
_HEAD, _TAIL = 400, 200

_QUESTION = re.compile(r"\?(?!\w)")
_KEPT = f"{ascii_letters}{digits}?!".encode()
# Bytes outside ASCII become capitals, so that words of any script are alphabetic and match no English one.
_PLAIN = (
    bytes(byte if byte in _KEPT else ord(" ") for byte in range(128)).lower()
    + (ascii_uppercase.encode() * 5)[:128]
)
_TYPOGRAPHY = {"\u2019": "'", "\uff1f": "?", "\uff01": "!"} | dict.fromkeys(
    "\u2018“”—\u2013…\xa0。\uff0c", " "
)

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
_QUIET = frozenset(b"idle nothing ok normal nominal alive healthy quiet".split())
_HEARTBEAT_WORDS = 16


def words_of(text: str) -> list[bytes]:
    """Lower case, without apostrophes. `?` and `!` are words.

    >>> b" ".join(words_of("Wait, what?! It's a KeyError."))
    b'wait what ? ! its a key error'
    """
    if len(text) > _HEAD + _TAIL:
        text = f"{text[:_HEAD]} {text[-_TAIL:]}"
    if not text.isascii():
        for mark, plain in _TYPOGRAPHY.items():
            text = text.replace(mark, plain)
    text = text.replace("?", " ? ").replace("!", " ! ")
    if "E" in text:
        text = text.replace("Error", " Error").replace("Exception", " Exception")
    return text.encode(errors="replace").translate(_PLAIN, b"'").split()


def idle_heartbeats(texts: Iterable[set[bytes]]) -> list[int]:
    """The rows that are a short heartbeat saying that all is quiet."""
    return [
        row
        for row, words in enumerate(texts)
        if b"heartbeat" in words and len(words) <= _HEARTBEAT_WORDS and not _QUIET.isdisjoint(words)
    ]


def asks_question(text: str | None) -> bool:
    """A question mark inside a word, as in a URL, asks nothing."""
    return text is not None and "?" in text and _QUESTION.search(text) is not None


def vocabulary_place(word: bytes) -> int:
    """The word's bit in a vocabulary."""
    return crc32(word) % VOCABULARY_BITS


def vocabulary_places(words: Iterable[bytes]) -> Ints:
    return np.fromiter(map(crc32, words), np.uint32) % VOCABULARY_BITS


_Cue = tuple[float, str, bytes]  # strength, wording, pattern


class Cues:
    """Phrases by strength, with commas between them. `^` marks the start of the text.

    A phrase of strength 0 is struck out before the others are looked for.

    >>> cues = Cues({3: "error, timed out", 0: "no error"})
    >>> cues.find(words_of("No error, but it timed out"))
    [(3, 'timed out')]
    """

    def __init__(self, strengths: Mapping[float, str]) -> None:
        self._cues: list[tuple[bytes, _Cue]] = []  # each under its rarest word
        for strength, phrases in sorted(strengths.items(), reverse=True):
            for phrase in map(str.strip, phrases.split(",")):
                words = words_of(phrase)
                trigger = max(words, key=lambda word: (word not in FILLER, len(word)))
                pattern = b" ".join([b"^" if phrase[0] == "^" else b"", *words, b""])
                self._cues.append((trigger, (strength, phrase.lstrip("^"), pattern)))
        self._cues.sort(key=lambda entry: entry[1][0] != 0)
        self._triggers = frozenset(trigger for trigger, _ in self._cues)
        self._candidates = lru_cache(maxsize=4096)(self._triggered)

    def find(self, words: list[bytes], triggers: frozenset[bytes] | None = None) -> list[tuple[float, str]]:
        """The strength and the wording of each phrase present, strongest first."""
        line, found = b"^ %b " % b" ".join(words), []
        for strength, phrase, pattern in self._candidates(triggers or self._triggers.intersection(words)):
            # find is several times quicker than `in`, which first tries the pattern as an integer.
            if line.find(pattern) >= 0:
                if strength:
                    found.append((strength, phrase))
                else:
                    line = line.replace(pattern, b" ")
        return found

    def strengths(self, texts: Sequence[list[bytes]], distinct: Iterable[set[bytes]]) -> Floats:
        """For each text, its strongest phrase, plus half of the next, and so on."""
        totals = [0.0] * len(texts)
        for row, triggers in enumerate(map(self._triggers.intersection, distinct)):
            if triggers:
                for strength, _ in reversed(self.find(texts[row], triggers)):
                    totals[row] = totals[row] / 2 + strength
        return np.array(totals)

    def _triggered(self, triggers: frozenset[bytes]) -> list[_Cue]:
        return [cue for trigger, cue in self._cues if trigger in triggers]
