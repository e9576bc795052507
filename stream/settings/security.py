"""Credentials and encryption for Kafka and Redis."""

from pydantic import BaseModel


class SecuritySettings(BaseModel):
    pass
