"""novelty_score and ticks, one episode at a time and with none of the engine's code."""

import statistics

from scipy.spatial.distance import cosine

WEIGHTS = {"semantic": 0.30, "emotional": 0.25, "pattern": 0.25, "contextual": 0.20}


class PlainScorer:
    def __init__(self, baseline):
        self.baseline = baseline
        self.kept, self.levels, self.ids = {}, {}, {}

    def is_repeat(self, episode):
        ids = self.ids.setdefault(episode["agent_id"], [])
        if episode["id"] in ids[-256:]:
            return True
        ids.append(episode["id"])
        return False

    def parts(self, episode):
        kept, time = self.kept.setdefault(episode["agent_id"], []), episode["created_at"]
        window = [each for each in kept if time - 6 * 3600 <= each["created_at"] <= time]
        parts = {
            "semantic": self._semantic(episode.get("embedding")),
            "emotional": self._emotional(_valence(episode), window),
            "pattern": self._pattern(episode["type"], window),
            "contextual": self._contextual(episode.get("embedding"), episode["context"]),
        }
        kept[:] = sorted([*kept, episode], key=lambda each: each["created_at"])[-6:]
        return parts

    def tick(self, episode, surprise):
        magnitudes = self._magnitudes(episode["trace"], episode["context"]) if "trace" in episode else []
        count = len(magnitudes)
        rate = min(sum(magnitudes) / count + min(0.1 * count, 0.3), 1) if count else 0.1
        if surprise >= 0.7:
            rate = max(rate, surprise)
        level = 0.8 * self.levels.get(episode["agent_id"], 0) + 0.2 * rate
        self.levels[episode["agent_id"]] = level
        return rate, level

    def _semantic(self, vector):
        return min(min(cosine(vector, topic) for topic in self.baseline.topics) / 0.5, 1) if vector else 0

    def _emotional(self, valence, window):
        if valence is None:
            return 0
        mean, deviation = self.baseline.emotion.valence.mean, self.baseline.emotion.valence.deviation
        valences = [each for each in map(_valence, window) if each is not None]
        if len(valences) >= 3:
            mean = statistics.fmean(valences)
            if statistics.pstdev(valences) >= 0.01:
                deviation = statistics.pstdev(valences) + 0.01
        return min(abs(valence - mean) / max(deviation, 0.01) / 2, 1)

    def _pattern(self, kind, window):
        return (
            1 - self.baseline.sequence.transitions.get(window[-1]["type"], {}).get(kind, 0.01)
            if window
            else 0
        )

    def _contextual(self, vector, context):
        if not vector or context not in self.baseline.contexts:
            return 0
        return min(max(min(cosine(vector, each) for each in self.baseline.contexts[context]), 0), 1)

    def _magnitudes(self, trace, context):
        success, confidence = trace.get("success"), trace.get("confidence")
        expected = trace.get("expected_success", self.baseline.expected_success(context))
        magnitudes = [0.7 for worked in trace.get("tool_results", {}).values() if not worked]
        if None not in (expected, success) and expected != success:
            magnitudes.append(0.6 if success else 0.8)
        if success is False:
            magnitudes.append(0.9)
        if confidence is not None and confidence < 0.7:
            magnitudes.append(1 - confidence)
        if success and confidence is not None and confidence < 0.4:
            magnitudes.append(0.5)
        return magnitudes


def _valence(episode):
    return episode.get("somatic_7d", {}).get("valence")
