"""Settings of the judge and the reflector."""

from pydantic import BaseModel


class LlmSettings(BaseModel):
    pass
