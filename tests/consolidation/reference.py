"""The rules of consolidation, written as plainly as they are stated, and sharing no code with the product."""

import base64
import math
import struct
from collections import defaultdict
from datetime import datetime, timedelta
from fractions import Fraction


def expected_boosts(episodes, days=None, novelty="novelty_score"):
    """`episodes` are dicts in order of arrival. Gives what is boosted, by tenant, agent and id."""
    agents = defaultdict(dict)
    for episode in episodes:
        when = datetime.fromisoformat(episode["created_at"])
        known = episode | {"when": when, "novelty": episode[novelty]}
        agents[episode["tenant"], episode["agent_id"]].setdefault(episode["id"], known)
    return {
        (*agent, name): values
        for agent, own in agents.items()
        for name, values in _agent_boosts(sorted(own.values(), key=lambda each: each["when"]), days)
    }


def _agent_boosts(timeline, days):
    days = days or {each["when"].date() for each in timeline}
    offers = defaultdict(list)
    for breakthrough in _breakthroughs(timeline, days):
        chain = _chain(timeline, breakthrough)
        for i, each in enumerate(chain):
            hours = (breakthrough["when"] - each["when"]) / timedelta(hours=1)
            base = float(_score(breakthrough)) * (len(chain) - i) / len(chain) / (1 + hours) * 0.25
            offers[each["id"]].append((base, [link["id"] for link in chain]))
    for each in timeline:
        base, chain = max(offers[each["id"]], key=lambda offer: offer[0], default=(0, []))
        bonus = (each["novelty"] - 0.7) * 0.5 if each["novelty"] > 0.7 else 0
        boost = min(base + bonus, 0.25)
        if round(boost, 6) and (chain or each["when"].date() in days):
            values = {
                "breakthrough_score": float(_score(each)),
                "boost": boost,
                "consolidated_salience_score": min(each.get("salience_score", 0.5) + boost, 1),
                "chain": chain,
                "date": str(each["when"].date()),
            }
            yield each["id"], values


def _score(episode):
    parts = [
        ("0.35", episode.get("salience_score", 0.5)),
        *(("0.20", value) for value in episode.get("emotional_8d", {}).values()),
        ("0.15", abs(episode.get("valence", 0))),
        ("0.15", episode.get("importance_score", 0.5)),
        ("0.15", episode["novelty"]),
    ]
    return sum(Fraction(weight) * Fraction(str(value)) for weight, value in parts)


def _breakthroughs(timeline, days):
    for day in sorted(days):
        today = [each for each in timeline if each["when"].date() == day]
        scores = sorted(map(_score, today))
        if len(set(scores)) > 1:
            below, part = divmod(Fraction(4, 5) * (len(scores) - 1), 1)
            percentile = scores[below] + part * (scores[below + 1] - scores[below])
            yield from (each for each in today if _score(each) >= percentile)


def _chain(timeline, breakthrough):
    chain = [breakthrough]
    for each in reversed(timeline[: timeline.index(breakthrough)]):
        if breakthrough["when"] - each["when"] > timedelta(hours=12) or len(chain) == 21:
            break
        if (
            chain[0]["when"] - each["when"] <= timedelta(hours=1)
            or ("session_id" in each and each["session_id"] == breakthrough.get("session_id"))
            or len(set(each.get("tags", ())) & set(breakthrough.get("tags", ()))) >= 2
            or _cosine(each, breakthrough) > 0.65
        ):
            chain.insert(0, each)
    return chain


def _cosine(one, other):
    a, b = (base64.b64decode(each.get("embedding", "")) for each in (one, other))
    if not a or len(a) != len(b) or one.get("embedding_model") != other.get("embedding_model"):
        return 0
    a, b = (struct.unpack(f"<{len(each) // 4}f", each) for each in (a, b))
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


def assert_same(records, expected):
    """`records` by tenant, agent and id."""
    boosted = {key: record for key, record in records.items() if record["boost"]}
    assert boosted.keys() == expected.keys()
    for key, values in expected.items():
        for name, value in values.items():
            found = boosted[key][name]
            assert found == value if name in ("chain", "date") else abs(found - value) < 1e-6, (key, name)


def standing(records):
    """What a consumer keeps: each episode's highest revision."""
    ordered = sorted(records, key=lambda record: record["revision"])
    return {(record["tenant"], record["agent_id"], record["id"]): record for record in ordered}
