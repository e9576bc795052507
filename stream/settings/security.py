"""Credentials and encryption for Kafka and Redis."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, model_validator

from stream.errors import SurpriseError
from stream.settings.addresses import kafka_servers, redis_url

# Absolute, so that a child process in another folder finds it.
File = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
# A secret that was read from a file often keeps its line ending.
Password = Annotated[SecretStr, AfterValidator(lambda given: SecretStr(_text(given).rstrip("\r\n")))]
Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
    BeforeValidator(lambda name: str(name).strip().upper().replace("_", "-")),
]

_NEEDS = (
    ("kafka_username", "kafka_password"),
    ("kafka_password", "kafka_username"),
    ("kafka_key_file", "kafka_cert_file"),
    ("kafka_key_password", "kafka_cert_file"),
    ("redis_key_file", "redis_cert_file"),
)


class SecuritySettings(BaseModel):
    kafka_tls: bool = Field(default=False, description="Use TLS. A CA or certificate file turns it on too.")
    kafka_ca_file: File | None = Field(default=None, description="PEM authorities; unset is the system's.")
    kafka_cert_file: File | None = Field(default=None, description="PEM client certificate for Kafka.")
    kafka_key_file: File | None = Field(default=None, description="Its key, unless that file holds it.")
    kafka_key_password: Password | None = Field(default=None, description="For an encrypted key.")
    kafka_username: str | None = Field(default=None, description="SASL user; unset is no SASL.")
    kafka_password: Password | None = Field(default=None, description="SASL password.")
    kafka_sasl_mechanism: Mechanism = Field(
        default="PLAIN", description="PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."
    )

    redis_password: Password | None = Field(default=None, description="Replaces a password in the URL.")
    redis_ca_file: File | None = Field(default=None, description="PEM authorities, beside the system's.")
    redis_cert_file: File | None = Field(default=None, description="PEM client certificate for Redis.")
    redis_key_file: File | None = Field(default=None, description="Its key, unless that file holds it.")
    redis_cluster: bool = Field(default=False, description="The URL names a node of a Redis Cluster.")

    @model_validator(mode="before")
    @classmethod
    def _regular_addresses(cls, given: dict[str, Any]) -> dict[str, Any]:
        values = dict(given)
        if isinstance(kafka := values.get("kafka"), str | list):
            typed = kafka if isinstance(kafka, str) else ",".join(map(str, kafka))
            values["kafka"], asks_for_tls = kafka_servers(typed)
            if asks_for_tls:
                values["kafka_tls"] = True
        if isinstance(redis := values.get("redis"), str | SecretStr):
            values["redis"] = redis_url(_text(redis), has_own_password=bool(values.get("redis_password")))
        return values

    @model_validator(mode="after")
    def _complete_credentials(self) -> Self:
        for name, needed in _NEEDS:
            if getattr(self, name) and not getattr(self, needed):
                raise SurpriseError(f"setting {name} needs {needed} too")
        return self


def _text(secret: str | SecretStr) -> str:
    return secret if isinstance(secret, str) else secret.get_secret_value()
