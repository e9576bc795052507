"""Somebody tells a fact that could not be guessed: about themselves, about a date, or in answer."""

import numpy as np

from stream.scoring.arrays import Floats
from stream.scoring.scene import Scene, Signal

_OWN = frozenset(b"i im ive my we weve our".split())
_WHEN = frozenset(
    b"""yesterday today tonight tomorrow ago last next recently week weeks weekend month months year years
    monday tuesday wednesday thursday friday saturday sunday""".split()
)
_MARKS = _OWN | _WHEN
_MOST_OF_A_KIND = 2


def measure(scene: Scene) -> Floats:
    marks = [0 if _MARKS.isdisjoint(words) else _count(words) for words in scene.words]
    return np.where(scene.word_counts > 0, (np.array(marks) + scene.seen.answers) / 2, np.nan)


def _count(words: list[bytes]) -> int:
    found = _MARKS.intersection(words)
    return min(len(found & _OWN), _MOST_OF_A_KIND) + min(len(found & _WHEN), _MOST_OF_A_KIND)


def explain(scene: Scene, row: int) -> str:
    return "Expected nothing to remember, but this gives an answer, a date or a personal fact."


SIGNAL = Signal(0.5, measure, explain, ceiling=3)
