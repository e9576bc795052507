"""Where Kafka and Redis are, and the names of the topics."""

import ipaddress
import re
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, Field, SecretStr

from stream.errors import SurpriseError

_KAFKA_TLS_SCHEMES = {"ssl", "sasl_ssl", "kafka+ssl", "kafkas", "tls"}
_KAFKA_SCHEMES = {"", "kafka", "aiokafka", "tcp", "plaintext", "sasl_plaintext", *_KAFKA_TLS_SCHEMES}
_REDIS_SCHEMES = {"": "redis", "redis": "redis", "valkey": "redis", "rediss": "rediss", "valkeys": "rediss"}

_SCHEME = re.compile(r"(?:([a-z][\w+]*)://)?(.*)", re.IGNORECASE | re.DOTALL)
_LABEL = re.compile(r"[\w-]{1,63}")
_PORT = re.compile(r"[0-9]{1,5}")
_URL_ENCODED = re.compile(r"(?:[\w.~!$&'()*+,;=:-]|%[0-9a-f]{2})*", re.IGNORECASE | re.ASCII)


def kafka_servers(typed: str) -> tuple[str, bool]:
    """Return HOST:PORT pairs separated by commas, and whether a prefix asked for TLS."""
    if "@" in typed:
        raise SurpriseError("setting kafka: give the user and password as kafka_username and kafka_password")
    servers, tls = [], False
    for entry in _entries(typed):
        scheme, rest = _split_scheme(entry)
        server = _host_and_port(rest.rstrip("/"), 9092)
        if scheme not in _KAFKA_SCHEMES or not server:
            raise SurpriseError(
                "setting kafka: give brokers as HOST:PORT, separated by commas, such as 127.0.0.1:9092"
            )
        servers.append(server)
        tls |= scheme in _KAFKA_TLS_SCHEMES
    return ",".join(servers), tls


def sentinel_servers(typed: str) -> str:
    """Return HOST:PORT pairs separated by commas."""
    servers = [_host_and_port(entry, 26379) for entry in _entries(typed)]
    if not all(servers):
        raise SurpriseError(
            "setting redis_sentinels: give HOST:PORT, separated by commas, such as sentinel-1:26379"
        )
    return ",".join(map(str, servers))


def redis_url(typed: str, *, has_own_password: bool) -> str:
    """Return the URL with a scheme and a port, and with the credentials percent-encoded."""
    scheme, rest = _split_scheme(_bare(typed))
    if scheme == "unix":
        return f"unix://{rest}"
    credentials, _, location = rest.rpartition("@")
    location, mark, options = location.partition("?")
    address, _, database = location.replace(" ", "").partition("/")
    server, database = _host_and_port(address, 6379), database.rstrip("/") or "0"
    if scheme not in _REDIS_SCHEMES or not server or not database.isdecimal() or "?password=" in credentials:
        raise SurpriseError(
            "setting redis: give one URL such as redis://127.0.0.1:6379/0, or for TLS "
            "rediss://USER:PASSWORD@HOST:PORT/0; the password can also go in redis_password"
        )
    prefix = f"{_encoded(credentials, has_own_password)}@" if credentials else ""
    return f"{_REDIS_SCHEMES[scheme]}://{prefix}{server}/{database}{mark}{options}"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _entries(typed: str) -> list[str]:
    return [_bare(each) for each in re.findall(r"[^\s,;]+", re.sub(r" *: *", ":", _bare(typed)))] or [""]


def _bare(typed: str) -> str:
    """Strip spaces and surrounding quotes, which an env file for Docker keeps and a shell would remove."""
    text = typed.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _split_scheme(text: str) -> tuple[str, str]:
    scheme, rest = _SCHEME.findall(text)[0]
    return scheme.lower(), rest


def _host_and_port(text: str, default_port: int) -> str | None:
    host, colon, port = text.rpartition(":")
    if _is_ipv6(text.strip("[]")) and text.startswith("[") == text.endswith("]"):
        return f"[{text.strip('[]')}]:{default_port}"
    if not colon:
        host, port = text, str(default_port)
    is_name = not host.isdecimal() and all(map(_LABEL.fullmatch, host.removesuffix(".").split(".")))
    is_host = is_name or (host[:1] + host[-1:] == "[]" and _is_ipv6(host[1:-1]))
    return f"{host}:{int(port)}" if is_host and _PORT.fullmatch(port) and 0 < int(port) < 65536 else None


def _is_ipv6(text: str) -> bool:
    try:
        return bool(ipaddress.IPv6Address(text))
    except ValueError:
        return False


def _encoded(credentials: str, has_own_password: bool) -> str:
    user, colon, password = credentials.partition(":")
    if not colon and not has_own_password:
        user, colon, password = "", ":", user  # As redis-cli reads it.
    # A part with a character that a URL cannot hold was pasted as it is, percent signs included.
    return colon.join(
        part if _URL_ENCODED.fullmatch(part) else quote(part, safe="") for part in (user, password)
    )


def _as_kafka_texts(config: Any) -> dict[str, str]:
    """Convert values to text for Kafka. Refuse nested tables, which TOML makes of unquoted dotted names."""
    if not isinstance(config, dict) or any(isinstance(value, dict | list) for value in config.values()):
        raise SurpriseError(
            "setting topic_configs: give a table for each topic or pattern, with every name in quotes, "
            'such as {"episodes.*": {"min.insync.replicas": 2}}'
        )
    if "cleanup.policy" in config:
        raise SurpriseError(
            "setting topic_configs: the services depend on each topic's cleanup.policy, so remove it"
        )
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in config.items()
    }


TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Port = Annotated[int, Field(ge=0, le=65535)]


class DeploymentSettings(BaseModel):
    kafka: str = Field(default="127.0.0.1:9092", description="Kafka bootstrap servers, separated by commas.")
    redis: SecretStr = Field(default=SecretStr("redis://127.0.0.1:6379/0"), description="Redis URL.")
    namespace: TopicName = Field(
        default="surprise", description="Prefix of Redis keys, consumer groups and transactional ids."
    )
    partitions: int = Field(
        default=12, ge=1, le=4096, description="Partitions, where `topic` does not exist yet."
    )
    replication: int | None = Field(
        default=None, ge=1, description="Replicas of new topics; unset is up to 3."
    )

    topic: TopicName = Field(default="episodes", description="The input topic, and the prefix of the others.")
    otlp_topic: TopicName = Field(
        default="otlp_spans", description="The input topic for OpenTelemetry spans."
    )
    scored_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.scored`.")
    ticks_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.ticks`.")
    rejected_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.rejected`.")
    consolidated_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.consolidated`.")
    lessons_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.lessons`.")
    memories_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.memories`.")
    verdicts_topic: TopicName | None = Field(default=None, description="Unset is `<topic>.verdicts`.")
    topic_configs: dict[str, Annotated[dict[str, str], BeforeValidator(_as_kafka_texts)]] = Field(
        default={}, description="Kafka's settings for new topics, by topic name or a pattern such as `*`."
    )

    training_days: int = Field(default=60, ge=1, description="Days of history that a baseline is built from.")
    retrain_days: float = Field(default=7, gt=0, description="Days between scheduled baselines.")
    idle_hours: float = Field(default=6, gt=0, description="Hours after which Redis drops an idle window.")
    snapshot_episodes: int = Field(
        default=50_000,
        ge=1,
        description="Unsaved episodes at which a worker snapshots. A restore replays about as many.",
    )
    max_tenants: int = Field(default=10_000, ge=1, description="Episodes of further tenants are rejected.")
    commit_interval_ms: int = Field(
        default=20,
        ge=0,
        le=1_000,
        description="A worker's pause between fetches, which paces its transactions.",
    )
    session_timeout_ms: int = Field(
        default=10_000, ge=1_000, le=30_000, description="Silence after which a worker loses its partitions."
    )

    metrics_host: str = Field(default="127.0.0.1", description="Address of /metrics, /healthz and /readyz.")
    metrics_port: Port = Field(default=0, description="Their port; 0 picks a free one.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="Least level logged."
    )

    @property
    def deployment_name(self) -> str:
        """Return the prefix of Redis keys, consumer groups and transactional ids."""
        return f"{self.namespace}.{self.topic}"
