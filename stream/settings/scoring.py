"""Settings that change scores."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_EPISODE_TYPES = {
    "debugging": ["bug", "error", "debug"],
    "meeting": ["meeting", "discussion"],
    "testing": ["test", "pytest", "unittest"],
    "deployment": ["deploy", "ship", "release"],
    "breakthrough": ["breakthrough", "insight", "eureka"],
    "documentation": ["document", "write", "readme"],
}


class ScoringSettings(BaseModel):
    """What the engine needs to know. Give the worker, the trainer and `score` the same values."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    embedder: str = Field(
        default="Xenova/all-MiniLM-L6-v2", description="Hub name or folder of the model that embeds text."
    )
    embedder_precision: Literal["int8", "float32"] = Field(
        default="int8", description="Which of its graphs to run. Their vectors count as different models."
    )
    estimate_valence: bool = Field(default=True, description="Estimate a missing valence from the text.")
    episode_types: dict[str, list[str]] = Field(
        default=DEFAULT_EPISODE_TYPES, description="Episode types and their keywords; the first match wins."
    )
    include_embedding: bool = Field(default=False, description="Add the embedding to scored episodes.")
    flagged_share: float = Field(
        default=0.05, gt=0, le=0.5, description="Share of ordinary traffic that reaches a surprise of 0.7."
    )
    deep_reflections_per_hour: int | None = Field(
        default=None, ge=0, description="Most deep ticks for one agent in one hour of episode time."
    )
