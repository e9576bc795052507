"""Settings come from flags, then SURPRISE_* variables, then one TOML file."""

import difflib
import json
import os
import tomllib
from pathlib import Path
from typing import Any

import pydantic
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from stream.errors import SurpriseError
from stream.settings.deployment import DeploymentSettings
from stream.settings.scoring import ScoringSettings
from stream.settings.security import SecuritySettings
from stream.settings.services import (
    ApiSettings,
    ConsolidationSettings,
    LlmSettings,
    SpanSettings,
    TrainingSettings,
)

DEFAULT_FILE = Path("surprise-stream.toml")


class Settings(
    BaseSettings,
    LlmSettings,
    ApiSettings,
    ConsolidationSettings,
    SecuritySettings,
    SpanSettings,
    TrainingSettings,
    ScoringSettings,
    DeploymentSettings,
):
    """Every setting. Arguments win over SURPRISE_* variables."""

    model_config = SettingsConfigDict(
        env_prefix="SURPRISE_", env_ignore_empty=True, extra="forbid", frozen=True, hide_input_in_errors=True
    )

    def as_environment(self) -> dict[str, str]:
        """Return the variables that give a child process these settings, secrets included."""
        given = self.model_dump(include=self.model_fields_set, exclude_none=True)
        return {f"SURPRISE_{name.upper()}": _as_text(value) for name, value in given.items()}


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """Load settings from all sources. The file is `file`, $SURPRISE_CONFIG or ./surprise-stream.toml."""
    named = file or os.environ.get("SURPRISE_CONFIG")
    in_file = _read_toml(Path(named or DEFAULT_FILE)) if named or DEFAULT_FILE.exists() else {}
    try:
        return Settings(**{**in_file, **EnvSettingsSource(Settings)(), **flags})
    except SettingsError as error:
        raise SurpriseError(f"{error}; write a list or a table as JSON") from None
    except pydantic.ValidationError as error:
        raise SurpriseError("; ".join(map(_describe, error.errors()))) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SurpriseError(f"cannot read the settings in {path}: {error}") from None


def _describe(error: Any) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"setting {name}: {error['msg']}" if name else str(error["msg"])
    similar = difflib.get_close_matches(name, Settings.model_fields, n=1)
    return f"there is no setting {name!r}" + (f"; did you mean {similar[0]}?" if similar else "")


def _as_text(value: Any) -> str:
    if isinstance(value, pydantic.SecretStr):
        return value.get_secret_value()
    if isinstance(value, dict | list):
        return json.dumps(value, default=_as_text)
    return str(value)
