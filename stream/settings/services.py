"""The settings of the api, the consolidator, the LLM, spans and training."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator

from stream.settings.deployment import Port, join_address

# What a Bearer header can carry, and too long to guess.
_TOKEN = re.compile(r"[\x21-\x7e]{16,512}")
# libpq's `host=db dbname=x`, or a URL without its scheme.
_SERVER_ADDRESS = re.compile(r"\b(host|dbname)\s*=|^[^/]*:[^/]*@|^[^/]+:\d+(/|$)|^postgres(ql)?:")

Tokens = dict[str, SecretStr | list[SecretStr]]


class ApiSettings(BaseModel):
    api_host: str = Field(
        default="127.0.0.1", description="The api's address; any but loopback needs tokens."
    )
    api_port: Port = Field(default=8000, description="Its port; 0 picks a free one.")
    api_tokens: Tokens = Field(default={}, description="Each tenant's token, or a list of its tokens.")
    api_wait_seconds: float = Field(
        default=5, ge=0, le=20, description="How long POST /memory/action waits for the score."
    )
    analytics_days: float = Field(
        default=30,
        gt=0,
        le=3650,
        description="Days that the database keeps a day's episodes after its last one arrived.",
    )
    database: SecretStr | None = Field(
        default=None,
        description="A postgresql:// URL, or a SQLite file's path. Unset is a file in `data_dir`.",
    )
    data_dir: Path = Field(
        default_factory=lambda: user_data_path("surprise-stream"),
        description="The folder for the default database, and for the data and logs of `up`.",
    )
    alert_url: SecretStr | None = Field(default=None, description="Where to post alerts. Unset posts none.")
    alert_secret: SecretStr | None = Field(
        default=None, description="Signs alerts as Standard Webhooks does: `whsec_` and then base64."
    )
    page_url: str | None = Field(
        default=None, description="The page's address for links in alerts; unset is on 127.0.0.1."
    )

    @property
    def local_page(self) -> str:
        """Return the page's address, as a browser on the api's machine reaches it."""
        host = "127.0.0.1" if self.api_host in ("0.0.0.0", "::", "") else self.api_host
        return f"http://{join_address(host, self.api_port)}/"

    @field_validator("database")
    @classmethod
    def _check_database(cls, database: SecretStr | None) -> SecretStr | None:
        text = database.get_secret_value() if database else ""
        # Either mistake would put the password in a message, or in the name of a new SQLite file.
        if "://" not in text and _SERVER_ADDRESS.search(text):
            raise ValueError("give a server as postgresql://user:password@host/name")
        if "://" in text and text.partition("?")[0].count("@") > 1 and not text.startswith("sqlite"):
            raise ValueError("write an @ in the user or the password as %40")
        return database

    @field_validator("alert_url", "page_url")
    @classmethod
    def _check_web_address(cls, url: SecretStr | str | None) -> SecretStr | str | None:
        if url is None:
            return None
        try:
            text = str(HttpUrl(url.get_secret_value() if isinstance(url, SecretStr) else url))
        except ValueError:
            raise ValueError("give an http:// or https:// address") from None
        return SecretStr(text) if isinstance(url, SecretStr) else text

    @field_validator("alert_secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            signing_key(secret)
        return secret

    @field_validator("api_tokens")
    @classmethod
    def _check_tokens(cls, tokens: Tokens) -> Tokens:
        # No message names a key: where the table was written the wrong way round, that is the secret.
        secrets = [token for token, _ in tenants_of_tokens(tokens)]
        if not all(map(_TOKEN.fullmatch, secrets)) or "" in tokens or [] in tokens.values():
            raise ValueError(
                'give {"tenant": "token"}, each token of 16 to 512 ASCII characters without spaces; '
                "`openssl rand -hex 24` makes one"
            )
        if len(set(secrets)) < len(secrets):
            raise ValueError("a token appears twice; give each tenant its own")
        return tokens


def signing_key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().strip().removeprefix("whsec_")
    with suppress(ValueError):
        if len(key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True)) >= 16:
            return key
    raise ValueError("give `whsec_` and at least 16 bytes in base64; `openssl rand -base64 32` makes those")


def tenants_of_tokens(tokens: Tokens) -> list[tuple[str, str]]:
    """Return each token with its tenant."""
    return [
        (token.get_secret_value(), tenant)
        for tenant, given in tokens.items()
        for token in (given if isinstance(given, list) else [given])
    ]


NoveltyField = Literal["novelty_score", "surprise"]


class ConsolidationSettings(BaseModel):
    consolidation_novelty: NoveltyField = Field(
        default="novelty_score", description="The score that consolidation takes as novelty."
    )
    consolidation_delay_minutes: float = Field(
        default=10, ge=0, le=10_080, description="Minutes past its UTC end at which a day is consolidated."
    )
    consolidation_interval_seconds: float = Field(
        default=5, ge=0.1, le=86_400, description="Seconds between looks for ended days and late episodes."
    )


class LlmSettings(BaseModel):
    llm_url: str | None = Field(
        default=None, description="An OpenAI-compatible endpoint, with its /v1. Unset, no LLM is called."
    )
    llm_model: str | None = Field(default=None, description="The model to ask there.")
    llm_key: SecretStr | None = Field(default=None, description="Its API key, if it needs one.")
    llm_options: dict[str, Any] = Field(
        default={}, description="Fields added to each request; false leaves out one that we would send."
    )
    llm_timeout_seconds: float = Field(default=60, gt=0, le=3600, description="Longest wait for one reply.")
    llm_retry_seconds: float = Field(
        default=120, ge=0, le=86_400, description="How long a reflection retries before it does without."
    )
    llm_concurrency: int = Field(default=4, ge=1, description="Most requests at once from one process.")

    judge_per_hour: int = Field(
        default=60, ge=0, description="Most judge calls in any hour, over all replicas; 0 turns it off."
    )

    max_lessons: int = Field(default=50, ge=1, le=1_000, description="Most lessons kept for one agent.")
    lesson_successes: int = Field(default=3, ge=1, description="Successes that make a lesson active.")
    lesson_failures: int = Field(default=3, ge=1, description="Failures that retire a lesson.")

    mcp_token: SecretStr | None = Field(default=None, description="The token that `mcp` sends to the api.")

    @field_validator("llm_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if not (url := (url or "").strip()):
            return None
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query:
            raise ValueError("leave out any user, password and query; a key goes in llm_key")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a URL such as http://127.0.0.1:8080/v1")
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("llm_key", "mcp_token")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        # An HTTP library's complaint about a header would quote it.
        if not (text.isascii() and text.isprintable()):
            raise ValueError("it holds a character that no key has; copy it again")
        return SecretStr(text) if text else None


class SpanSettings(BaseModel):
    span_wait_seconds: float = Field(
        default=120,
        ge=1,
        le=86_400,
        description="Seconds that a trace may be silent before its spans stop waiting for their parents.",
    )
    span_wait_megabytes: int = Field(
        default=128, ge=1, description="Memory that a worker may use for the traces that are in progress."
    )


class TrainingSettings(BaseModel):
    baseline_memory_mb: int = Field(
        default=128, ge=1, description="Megabytes of memory in which a worker keeps baselines."
    )
    baseline_disk_mb: int = Field(
        default=8_192,
        ge=0,
        description="Megabytes of TMPDIR for the baselines that do not fit in memory; 0 uses none.",
    )
