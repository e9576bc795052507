"""Kafka and Redis in containers, for `pytest --containers`. Needs a Docker engine on this machine."""

from contextlib import contextmanager

from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from stream.local.programs import KAFKA_VERSION, REDIS_VERSION
from stream.local.servers import LOOPBACK, SINGLE_NODE_PROPERTIES, free_port


@contextmanager
def kafka_container():
    # testcontainers' own KafkaContainer runs scripts that only Confluent's images have.
    # One port inside and out lets the broker reach itself at the address that it advertises.
    port = free_port()
    properties = SINGLE_NODE_PROPERTIES | {
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://:9093",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{port}",
        "controller.quorum.voters": "1@localhost:9093",
    }
    container = published(f"apache/kafka:{KAFKA_VERSION}", port, port, "Kafka Server started")
    for key, value in properties.items():
        container.with_env("KAFKA_" + key.upper().replace(".", "_"), str(value))
    with container:
        yield f"{LOOPBACK}:{port}"


@contextmanager
def redis_container():
    port = free_port()
    container = published(f"redis:{REDIS_VERSION}", 6379, port, "Ready to accept connections")
    with container.with_command("redis-server --appendonly yes"):
        yield f"redis://{LOOPBACK}:{port}/0"


def published(image, inner_port, port, ready_line):
    container = DockerContainer(image).waiting_for(LogMessageWaitStrategy(ready_line))
    # `with_bind_ports` cannot name an interface; the Docker client, which gets this mapping, can.
    container.ports[str(inner_port)] = (LOOPBACK, port)
    return container
