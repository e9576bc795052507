"""The engine joins scoring to the embedding and valence models that read texts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from stream.embedding.files import GRAPHS
from stream.embedding.models import NAME_STARTS, Embedder, open_embedder, variants
from stream.embedding.onnx import OnnxEmbedder
from stream.embedding.static import StaticEmbedder
from stream.embedding.valence import estimate_valences
from stream.memory.secrets import mask_fields
from stream.schema.episode import AcceptedEpisode, Episode
from stream.schema.sections import States
from stream.scoring.acceptance import TypeTable, accept
from stream.scoring.baseline import Baseline
from stream.scoring.score import Outcome, score_batch
from stream.scoring.spaces import Space
from stream.settings.scoring import EmbeddingSettings, ScoringSettings

_TEXT_FIELDS = "content", "run_instructions", "metadata", "somatic_7d", "tags"


class Embedders:
    """The embedding models that the settings allow, each loaded at its first use."""

    def __init__(self, settings: EmbeddingSettings) -> None:
        self._settings = settings
        self._by_model: dict[str, Embedder | None] = {}
        # This follows the slowest model of the last batch that had text, so that the next one stays short.
        self.texts_per_batch = OnnxEmbedder.texts_per_batch

    @cached_property
    def default(self) -> Embedder:
        """Return the embedder for tenants whose baseline names no model yet."""
        return open_embedder(self._settings.embedder, self._settings.embedder_precision)

    def for_baseline(self, baseline: Baseline | None) -> Embedder | None:
        """Return the tenant's embedder, or None if its vectors come from a model that is not available."""
        return self._find(baseline.space.model) if baseline and baseline.space else self.default

    def can_embed(self, space: Space) -> bool:
        return self._find(space.model) is not None

    def embed(self, episodes: Sequence[AcceptedEpisode], baselines: Mapping[str, Baseline]) -> None:
        """Embed each text-only episode whose tenant has an embedder."""
        by_tenant = defaultdict[str, list[AcceptedEpisode]](list)
        for episode in episodes:
            if episode.embedding is None and episode.content:
                by_tenant[episode.tenant].append(episode)
        by_embedder = defaultdict[Embedder, list[AcceptedEpisode]](list)
        for tenant, wanting in by_tenant.items():
            if embedder := self.for_baseline(baselines.get(tenant)):
                by_embedder[embedder] += wanting
        if by_embedder:
            self.texts_per_batch = min(embedder.texts_per_batch for embedder in by_embedder)
        for embedder, wanting in by_embedder.items():
            vectors, model = embedder.embed([episode.content or "" for episode in wanting]), embedder.model
            for episode, vector in zip(wanting, vectors, strict=True):
                episode.embedding, episode.embedding_model = vector.tobytes(), model

    def _find(self, model: str | None) -> Embedder | None:
        if not model or not model.startswith(NAME_STARTS):
            return None  # A producer's own model is recognised by its name, without a download.
        if model not in self._by_model:
            self._by_model[model] = next((each for each in self._available() if each.model == model), None)
        return self._by_model[model]

    def _available(self) -> Iterator[Embedder]:
        """Yield every embedder that the settings allow, first those whose name is cheapest to find."""
        yield self.default
        yield StaticEmbedder()
        yield from (OnnxEmbedder(precision=precision) for precision in GRAPHS)
        for name in (self._settings.embedder, *self._settings.other_embedders):
            yield from variants(name)


class Engine:
    """The engine scores batches of episodes. It holds no agent's state.

    Call `accept` on each episode, and then `embed` and `score` on the batch.
    """

    def __init__(self, settings: ScoringSettings) -> None:
        self.settings = settings
        self.embedders = Embedders(settings)
        self._types = TypeTable(settings.episode_types)

    @property
    def embedder(self) -> Embedder:
        """Return the model that a new tenant's text is embedded with."""
        return self.embedders.default

    def accept(self, episode: Episode, fallback_id: str, received_at: float) -> AcceptedEpisode:
        """Check an episode and fill in its defaults. Raise RejectedError if it is invalid."""
        self.mask(episode)
        accepted = accept(episode, fallback_id, received_at, self._types)
        accepted.is_remembered = self.settings.remember_statements
        accepted.is_masked = self.settings.mask_secrets
        return accepted

    def warm_up(self) -> None:
        """Compile or load all but the few loops that need a model or a baseline."""
        texts = "I live in Lyon.", "I live in Paris now.", "Forget what I said about my budget."
        episodes = [
            self.accept(Episode(role="user", content=text, embedding=[1.0]), text, 0) for text in texts
        ]
        self.embed(episodes, {})
        self.score(episodes, {}, {})

    def mask(self, episode: Episode) -> bool:
        """Mask the episode's secrets in place, unless a setting says not to. Return whether it had any."""
        if not self.settings.mask_secrets:
            return False
        in_trace = episode.trace is not None and mask_fields(episode.trace, ("error_message",))
        return mask_fields(episode, _TEXT_FIELDS) or in_trace

    def embed(self, episodes: Sequence[AcceptedEpisode], baselines: Mapping[str, Baseline]) -> None:
        """Fill in the vectors and the valences that texts lack. A vector needs its tenant's model."""
        if self.settings.estimate_valence and (
            unrated := [each for each in episodes if each.valence is None and each.content]
        ):
            valences = estimate_valences([each.content or "" for each in unrated])
            for episode, valence in zip(unrated, valences, strict=True):
                episode.valence = valence
        self.embedders.embed(episodes, baselines)

    def score(
        self, episodes: Sequence[AcceptedEpisode], baselines: Mapping[str, Baseline], states: States
    ) -> Outcome:
        return score_batch(episodes, baselines, states, self.settings)
