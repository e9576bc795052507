"""Texts as words, and phrases found among them. The word lists are English."""

import re
from collections.abc import Iterable, Mapping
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


def asks_question(text: str | None) -> bool:
    """A question mark inside a word, as in a URL, asks nothing."""
    return text is not None and "?" in text and _QUESTION.search(text) is not None


def vocabulary_places(words: Iterable[bytes]) -> Ints:
    """Each word's bit in a vocabulary."""
    return np.fromiter(map(crc32, words), np.uint32) % VOCABULARY_BITS


class Cues:
    """Phrases by strength, with commas between them. `^` marks the start of the text.

    A phrase of strength 0 is struck out before the others are looked for.

    >>> cues = Cues({3: "error, timed out", 0: "no error"})
    >>> cues.find(words_of("No error, but it timed out"))
    [(3, 'timed out')]
    """

    def __init__(self, strengths: Mapping[float, str]) -> None:
        self._by_trigger: dict[bytes, list[tuple[float, str, bytes]]] = {}
        for strength, phrases in strengths.items():
            for phrase in map(str.strip, phrases.split(",")):
                words = words_of(phrase)
                trigger = max(words, key=lambda word: (word not in FILLER, len(word)))
                pattern = b" ".join([b"^" if phrase[0] == "^" else b"", *words, b""])
                self._by_trigger.setdefault(trigger, []).append((strength, phrase.lstrip("^"), pattern))
        self._triggers = frozenset(self._by_trigger)

    def find(self, words: list[bytes]) -> list[tuple[float, str]]:
        """The strength and the wording of each phrase present, strongest first."""
        line = b"^ %b " % b" ".join(words)
        present = [
            cue
            for trigger in self._triggers.intersection(words)
            for cue in self._by_trigger[trigger]
            if cue[2] in line
        ]
        present.sort()
        found = []
        for strength, phrase, pattern in present:
            if not strength:
                line = line.replace(pattern, b" ")
            elif pattern in line:
                found.append((strength, phrase))
        return found[::-1]

    def strengths(self, texts: Iterable[list[bytes]]) -> Floats:
        """For each text, its strongest phrase, plus half of the next, and so on."""
        absent = self._triggers.isdisjoint
        return np.array([0.0 if absent(words) else self._strength(words) for words in texts])

    def _strength(self, words: list[bytes]) -> float:
        total = 0.0
        for strength, _ in reversed(self.find(words)):
            total = total / 2 + strength
        return total
