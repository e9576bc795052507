"""The signals that read how an episode is worded. Their word lists are English."""

import numpy as np
from msgspec import Struct

from stream.arrays import Floats, Ints
from stream.scoring.features.batch import BatchFeatures
from stream.scoring.features.novelty import SOURCES
from stream.scoring.signal import Signal, TrainingSample
from stream.text.texts import Cues
from stream.text.words import FILLER, VOCABULARY_BITS, vocabulary_place

_CUES = Cues(
    {
        5: """wait what, changes everything, had no idea, can't believe, cannot believe, couldn't believe,
        don't believe it, never expected, didn't expect, did not expect, wasn't expecting, never thought,
        never would have, see that coming, blew my mind, mind blown, are you serious, you're kidding,
        you kidding, i was wrong, we were wrong, eureka""",
        4: """no way, oh my god, oh my gosh, omg, whoa, woah, wow, unbelievable, what the, wtf, holy, ?!, !?,
        turns out, turned out, unexpected, unexpectedly, surprised, surprising, surprisingly, shocked,
        shocking, stunned, astonished, astonishing, breakthrough, out of nowhere, who knew""",
        2.5: """what?, what!, really?, seriously?, huh, ^wait, hold on, hang on, oh no, oh my, my god, gosh,
        weird, strange, odd, bizarre, didn't know, did not know, never knew, never seen, how come, realized,
        realised, discovered, incredible, surprise, amazed, suddenly, contrary to, since when, ??""",
        1: "!, ^oh, ^what, ^why, actually, amazing, wonder, apparently",
        0.5: "?",
        0: """not surprised, not surprising, no surprise, not unexpected, nothing unexpected,
        nothing surprising""",
    }
)
_FELT = 6
# A cue among this many other terms counts for 1 / sqrt(2) of one that stands alone.
_DILUTING_TERMS = 8


class Expressed(Signal):
    """Rises when the episode itself expresses surprise, in words or in `emotional_8d`."""

    name = "expressed"
    weight = 1.5
    gain = 1.5
    applies_to_filler = True

    def measure(self, batch: BatchFeatures) -> Floats:
        said = _CUES.strengths(batch.texts) / np.sqrt(1 + batch.texts.term_counts / _DILUTING_TERMS)
        felt = [each.emotional_8d.surprise or 0 if each.emotional_8d else 0 for each in batch.seen.episodes]
        return np.asarray(np.maximum(said, _FELT * np.square(felt)) if any(felt) else said)

    def explain(self, batch: BatchFeatures, row: int) -> str:
        emotions = batch.seen.episodes[row].emotional_8d
        strength, phrase = next(iter(_CUES.phrases(batch.texts, row)), (0, ""))
        if emotions and emotions.surprise and _FELT * emotions.surprise**2 >= strength:
            return f"Expected calm, but the agent reports a surprise of {emotions.surprise:.2f}."
        if strength <= 1:
            return "Expected a plain statement, but this one wonders or exclaims."
        return f"Expected a calm remark, but this one voices surprise (“{phrase}”)."


_MOST_NAMED = 3


class KnownWords(Struct, frozen=True, eq=False):
    bits: Ints  # packed, see vocabulary_place

    def knows(self, places: Ints) -> Ints:
        known: Ints = self.bits[places >> 3] >> (places & 7) & 1
        return known


class Information(Signal):
    """Rises with the words that the tenant's history never had."""

    name = "information"
    weight = 1.0
    section_type = KnownWords

    def fit(self, history: TrainingSample) -> KnownWords | None:
        bits, texts = np.zeros(VOCABULARY_BITS, np.bool_), history.texts()
        bits[texts.codes[(history.included & history.ordinary)[texts.rows]] % VOCABULARY_BITS] = True
        return KnownWords(np.packbits(bits, bitorder="little")) if bits.any() else None

    def measure(self, batch: BatchFeatures) -> Floats:
        texts = batch.texts
        places = texts.term_places
        known, can_tell = np.ones(len(places), np.uint8), np.zeros(len(batch.seen), np.bool_)
        for rows, vocabulary in self.sections(batch):
            terms = slice(*texts.term_rows.searchsorted((rows.start, rows.stop)).tolist())
            known[terms], can_tell[rows] = vocabulary.knows(places[terms]), True
        # Numbers and identifiers are always new, and so tell nothing.
        counts = texts.tally(texts.term_rows[texts.term_is_alphabetic > known])
        return np.where(can_tell & (texts.word_counts > 0), np.sqrt(counts), np.nan)

    def explain(self, batch: BatchFeatures, row: int) -> str:
        # Words outside ASCII are held in a form that cannot be shown.
        known = self.section(batch, row).bits.data
        new = [
            term
            for term in set(batch.texts.words(row)) - FILLER
            if not known[(place := vocabulary_place(term)) >> 3] >> (place & 7) & 1 and term.isalpha()
        ]
        longest = sorted(sorted(filter(bytes.islower, new)), key=len, reverse=True)[:_MOST_NAMED]
        named = f" ({b', '.join([word[:30] for word in longest]).decode()})" if longest else ""
        return f"Expected known names and terms, but this brings new ones{named}."


_OWN = frozenset(b"i im ive my we weve our".split())
_TIME_WORDS = frozenset(
    b"""yesterday today tonight tomorrow ago last next recently week weeks weekend month months year years
    monday tuesday wednesday thursday friday saturday sunday""".split()
)
_MOST_OF_A_KIND = 2


class Disclosure(Signal):
    """Rises when a speaker gives a personal fact, a date or an answer."""

    name = "disclosure"
    weight = 0.5
    ceiling = 3

    def measure(self, batch: BatchFeatures) -> Floats:
        marks = batch.seen.answers.astype(float)
        for kind in (_OWN, _TIME_WORDS):
            marks += np.minimum(batch.texts.counts(kind), _MOST_OF_A_KIND)
        return np.where(batch.texts.word_counts > 0, marks / 2, np.nan)

    def explain(self, batch: BatchFeatures, row: int) -> str:
        return "Expected nothing to remember, but this gives an answer, a date or a personal fact."


_USUAL_WORDS = 25


class Detail(Signal):
    """Rises with the length of a text."""

    name = "detail"
    weight = 0.5
    ceiling = 3

    def measure(self, batch: BatchFeatures) -> Floats:
        counts = batch.texts.word_counts
        return np.where(counts > 0, counts / _USUAL_WORDS, np.nan)

    def explain(self, batch: BatchFeatures, row: int) -> str:
        return "Expected a brief episode, but this one goes into detail."


_EMOTIONAL = SOURCES.index("emotional")


class Mood(Signal):
    """Rises with a swing of valence, which is the emotional part of `novelty_score`."""

    name = "mood"
    weight = 0.3

    def measure(self, batch: BatchFeatures) -> Floats:
        # The part saturates often, so the strength of the feeling sets such episodes apart.
        return 3 * batch.parts[:, _EMOTIONAL] * np.abs(batch.seen.valences)

    def explain(self, batch: BatchFeatures, row: int) -> str:
        return f"Expected the mood to hold, but its valence swung to {batch.seen.valences[row]:+.2f}."
