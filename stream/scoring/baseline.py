"""A baseline holds everything tenant-wide that a score depends on. It never changes once built."""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field
from xxhash import xxh32_intdigest

from stream.arrays import Floats, Ints
from stream.errors import SurpriseError
from stream.memory.policy import Adjustment
from stream.schema.episode import normalise_names
from stream.schema.sections import decode_section, encode_section, pack, unpack
from stream.scoring.acceptance import type_code
from stream.scoring.reference import ReferenceSet
from stream.scoring.spaces import Space

# The guess counts as this many episodes of history.
_GUESS_WEIGHT = 5
_TIE = 0.002
_QUANTILES = 1 - np.concatenate([np.linspace(1, 0.1, 46), np.geomspace(0.09, 1e-4, 30), [0]])
_FAR = 1000.0
_STRETCH = 0.5


# A signal's rarity is -log of the share of traffic at least as strong. The strength is itself
# a prior estimate of that, used where history is short or has nothing as strong.
class Scale(Struct, frozen=True, eq=False):
    """A scale maps strength to rarity by a continuous, rising curve. Ties count as at least as strong."""

    strengths: Floats
    rarities: Floats

    @classmethod
    def fit(cls, history: Floats) -> "Scale":
        ordered = np.sort(history)
        marks = np.quantile(ordered, _QUANTILES, method="higher")
        knots = np.unique(np.concatenate([[0], marks + _TIE, marks + 3 * _TIE]).round(6))
        as_strong = len(ordered) - np.searchsorted(ordered, knots - 2 * _TIE)
        guess = np.exp(-np.maximum(knots - 2 * _TIE, 0))
        # The episode being scored counts too, or one just past history's strongest would leap in rarity.
        rarities = np.log((len(ordered) + _GUESS_WEIGHT + 1) / (as_strong + _GUESS_WEIGHT * guess + 1))
        return cls(np.append(knots, knots[-1] + _FAR), np.append(rarities, rarities[-1] + _FAR).round(9))

    def stretched(self, past: float) -> "Scale":
        """Return a scale that rises faster beyond the rarity `past`, as ranks hide how extreme a value is."""
        edge = np.interp(past, self.rarities, self.strengths)
        at = int(np.searchsorted(self.strengths, edge))
        strengths = np.concatenate([self.strengths[:at], [edge], self.strengths[self.strengths > edge]])
        return Scale(strengths, self.rarity(strengths) + _STRETCH * np.maximum(strengths - edge, 0))

    def rarity(self, strengths: Floats) -> Floats:
        return np.interp(strengths, self.strengths, self.rarities)


class FlagEstimate(Struct, frozen=True):
    """How good a tenant's key moments are, estimated from its labels out of fold."""

    precision: float  # the share of key moments that are surprising
    low: float  # With `high`, it bounds a 90% interval of the precision.
    high: float
    recall: float  # the share of surprising episodes that are key moments
    flagged_share: float  # of history
    labels: int
    target: float  # the precision that was aimed at

    def __str__(self) -> str:
        return (
            f"By {self.labels:,} labels, about {self.precision:.0%} of key moments are right "
            f"({self.low:.0%} to {self.high:.0%}; the aim is {self.target:.0%}). They are "
            f"{self.flagged_share:.1%} of episodes, and {self.recall:.0%} of the surprising ones."
        )


class Calibration(Struct, frozen=True, eq=False, dict=True):
    """A calibration holds scales and weights by signal name. An absent signal keeps its defaults."""

    scales: dict[str, Scale] = {}
    weights: dict[str, float] = {}
    offset: float = 0.0
    overall: Scale | None = None
    # By kind_code, it holds some quantiles of that kind's evidence, and how far to move each.
    kinds: dict[int, Floats] = {}
    unlabelled_weights: dict[str, float] = {}  # the weights without labels, where labels changed them
    # The rarity that makes a key moment, where labels have put it above that of `flagged_share`.
    threshold: float = 0.0
    estimate: FlagEstimate | None = None

    def overall_for(self, flagged_share: float) -> Scale | None:
        """Return the overall scale, stretched only above the flagging threshold so that the share is kept."""
        if self.overall and flagged_share not in self._stretched:
            self._stretched[flagged_share] = self.overall.stretched(-np.log(flagged_share))
        return self._stretched.get(flagged_share)

    def levelled(self, evidence: Floats, kinds: Sequence[str]) -> Floats:
        """Shift each episode's evidence to what it would be if its kind were like the whole tenant."""
        if not self.kinds:
            return evidence
        codes, moved = np.array(list(map(kind_code, kinds))), evidence.copy()
        for code in self.kinds.keys() & set(codes.tolist()):
            rows = codes == code
            moved[rows] += np.interp(evidence[rows], *self.kinds[code])
        return moved

    @cached_property
    def _stretched(self) -> dict[float, Scale]:
        return {}


@lru_cache(maxsize=4096)
def kind_code(kind: str) -> int:
    """Return the hash under which a kind is stored, so that erasure has no name to remove."""
    return xxh32_intdigest(kind.encode())


PROVISIONAL_BELOW = 200
UNSEEN_TRANSITION = 0.01

_LEAST_OUTCOMES = 3
_LIKELY = 0.75


class Spread(Struct, frozen=True):
    mean: float
    deviation: float


class EmotionModel(Struct, frozen=True):
    """An emotion model holds a tenant's usual valence and arousal. A part is None if history had none."""

    valence: Spread | None
    arousal: Spread | None
    valence_steps: tuple[float, float, float] | None  # 50th, 75th and 95th percentile


class SequenceModel(Struct, frozen=True, dict=True):
    """A sequence model holds the chance of each episode type after another, for the pairs seen in history."""

    transitions: dict[str, dict[str, float]]

    def probabilities(self, previous: Ints, following: Ints) -> Floats:
        known = self._by_code.get
        pairs = zip(previous.tolist(), following.tolist(), strict=True)
        return np.array([known(pair, UNSEEN_TRANSITION) for pair in pairs])

    @cached_property
    def _by_code(self) -> dict[tuple[int, int], float]:
        return {
            (type_code(previous), type_code(following)): share
            for previous, row in self.transitions.items()
            for following, share in row.items()
        }


class Senders(Struct, frozen=True, array_like=True):
    """Hashes of the agents and of the people who used a name, or None where there were many."""

    agents: list[int] | None
    users: list[int] | None

    @staticmethod
    def code(name: str | None) -> int:
        return xxh32_intdigest((name or "").encode())

    def without(self, agent_id: str | None, user_id: str | None) -> "Senders | None":
        """Return a copy without an agent or a person, or None if nobody is left."""
        agents, users = self.agents, self.users
        if user_id is None and agents:
            agents = [each for each in agents if each != self.code(agent_id)]
        elif user_id is not None and users and (agent_id is None or agents == [self.code(agent_id)]):
            users = [each for each in users if each != self.code(user_id)]
        return None if agents == [] or users == [] else Senders(agents, users)


class Baseline(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    """A baseline describes what is normal for one tenant."""

    tenant: str
    version: str
    episode_count: int
    trained_through: datetime
    space: Space | None
    # Models that the tenant has switched from. Their vectors are ignored rather than rejected.
    retired_spaces: list[Space]
    topics: Floats  # unit centroids
    contexts: dict[str, Floats]  # unit centroids
    emotion: EmotionModel
    sequence: SequenceModel
    outcomes: dict[str, tuple[int, int]]  # each context's successes and failures
    reference: ReferenceSet | None = field(default=None, name="familiar")
    calibration: Calibration = Calibration()
    flagged_share: float = 0.0  # of its own history, scored out of fold
    sections: dict[str, bytes] = {}  # by signal
    label_count: int = 0
    adjustment: Adjustment | None = None  # of the memory gate
    # Who used each context, tool or type that few did. It is None in a baseline of format 1.
    senders: dict[str, Senders] | None = None

    def section(self, name: str, version: int, kind: Any) -> Any:
        """Return a signal's section, or None where this baseline was trained without it."""
        if name not in self._decoded:
            stored = self.sections.get(name)
            self._decoded[name] = decode_section(name, version, kind, stored) if stored else None
        return self._decoded[name]

    @cached_property
    def _decoded(self) -> dict[str, Any]:
        return {}

    @property
    def provisional(self) -> bool:
        return self.episode_count < PROVISIONAL_BELOW

    def success_chance(self, context: str) -> float | None:
        """Estimate a context's chance of success by Laplace's rule, or return None with too few outcomes."""
        successes, failures = self.outcomes.get(context, (0, 0))
        if successes + failures < _LEAST_OUTCOMES:
            return None
        return (successes + 1) / (successes + failures + 2)

    def expected_success(self, context: str) -> bool | None:
        chance = self.success_chance(context)
        return None if chance is None or 1 - _LIKELY < chance < _LIKELY else chance > 0.5


FORMAT_VERSION = 3

_MAGIC = b"surprise-baseline"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sH32s")


class UnreadableBaselineError(SurpriseError):
    """The bytes are not baselines that this release can use."""


def encode_baselines(baselines: Iterable[Baseline]) -> bytes:
    body = pack(list(baselines))
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body


def decode_baselines(raw: bytes) -> list[Baseline]:
    if len(raw) < _HEADER.size or not raw.startswith(_MAGIC):
        raise UnreadableBaselineError("this is not a baseline; make one with `surprise-stream train`")
    _, version, checksum = _HEADER.unpack_from(raw)
    if version > FORMAT_VERSION:
        raise UnreadableBaselineError(
            f"the baseline is in format {version}; upgrade surprise-stream to read it"
        )
    body = memoryview(raw)[_HEADER.size :]
    if hashlib.sha256(body).digest() != checksum:
        raise UnreadableBaselineError("the baseline is damaged: its checksum does not match; train it again")
    baselines: list[Baseline] = unpack(_from_format_1(body) if version == 1 else body, list[Baseline])
    for baseline in baselines:
        for record in (baseline, *(baseline.reference.exemplars if baseline.reference else ())):
            normalise_names(record)
    return baselines


def with_version(baseline: Baseline) -> Baseline:
    """Name the baseline after its newest episode and its content: equal training gives equal names."""
    digest = hashlib.sha256(encode_baselines([msgspec.structs.replace(baseline, version="")])).hexdigest()
    return msgspec.structs.replace(baseline, version=f"{baseline.trained_through:%Y%m%d}-{digest[:10]}")


def _from_format_1(body: memoryview) -> bytes:
    """Upgrade format 1, which kept the sections of `information` and `feedback` in the reference set."""
    baselines = msgspec.msgpack.decode(body)
    for baseline in baselines:
        sections, reference = baseline.setdefault("sections", {}), baseline.get("familiar") or {}
        if (vocabulary := reference.get("vocabulary")) and vocabulary[-1]:
            sections["information"] = encode_section(1, {"bits": vocabulary})
        if direction := reference.get("leaning"):
            sections["feedback"] = encode_section(1, direction)
    return pack(baselines)


# These sections do not depend on the model, and are of use without a calibration.
_WITHOUT_VECTORS = ("loop", "odd_result")


def switched_to(baseline: Baseline, space: Space) -> Baseline:
    """Return a provisional baseline for `space`, which keeps the emotion, sequence and outcome models."""
    retired = [old for old in (*baseline.retired_spaces, baseline.space) if old and old != space]
    return with_version(
        msgspec.structs.replace(
            baseline,
            episode_count=0,
            space=space,
            retired_spaces=retired,
            topics=np.zeros((0, space.dimension)),
            contexts={},
            reference=None,
            sections={name: each for name, each in baseline.sections.items() if name in _WITHOUT_VECTORS},
            calibration=Calibration(),
            flagged_share=0.0,
        )
    )
