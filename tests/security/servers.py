"""Certificates from a private authority, and servers that demand them."""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis
import trustme
from cryptography.hazmat.primitives import serialization

from stream.local import programs
from stream.local.servers import LocalKafka, LocalRedis, free_port
from tests.security.oidc import AUDIENCE
from tests.support.system import eventually

# Every secret of these tests has this in it, so that one search finds any of them, however it is encoded.
MARK = "hunter2"
PASSWORD = f"{MARK}-p@ss/w#rd?%:x"
SCRAM_PASSWORD = f"{MARK}-scram"


class Certificates:
    def __init__(self, folder):
        authority, stranger = trustme.CA(), trustme.CA()
        server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
        key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
        pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        server_key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None)
        contents = {
            "ca": authority.cert_pem.bytes(),
            "other_ca": stranger.cert_pem.bytes(),
            # Kafka reads only PKCS #8.
            "server": server_key.private_bytes(*pkcs8, serialization.NoEncryption())
            + server.cert_chain_pems[0].bytes(),
            "client": client.cert_chain_pems[0].bytes(),
            "client_key": client.private_key_pem.bytes(),
            "locked_key": key.private_bytes(*pkcs8, serialization.BestAvailableEncryption(PASSWORD.encode())),
            "stranger": stranger.issue_cert("client.test").private_key_and_cert_chain_pem.bytes(),
        }
        for name, content in contents.items():
            setattr(self, name, folder / f"{name}.pem")
            getattr(self, name).write_bytes(content)


@contextmanager
def secured_kafka(folder, certificates, key_set):
    """Gives each listener's address. Only `open` needs no ACL; `astray` advertises a port that is closed."""
    protocols = {"open": "PLAINTEXT", "mutual": "SSL", "sasl": "SASL_SSL", "clear": "SASL_PLAINTEXT"}
    protocols |= {"oauth": "SASL_SSL", "astray": "PLAINTEXT"}
    addresses = {name: f"127.0.0.1:{free_port()}" for name in protocols}
    advertised = addresses | {"astray": f"127.0.0.1:{free_port()}"}
    modules = "org.apache.kafka.common.security"
    users = f'user_plain="{PASSWORD}" user_limited="{PASSWORD}"'
    scram = f"{modules}.scram.ScramLoginModule required;"
    oauth = "listener.name.oauth.oauthbearer"
    properties = {
        "listeners": ",".join(f"{name.upper()}://{at}" for name, at in addresses.items()),
        "advertised.listeners": ",".join(f"{name.upper()}://{at}" for name, at in advertised.items()),
        "listener.security.protocol.map": ",".join(
            f"{name.upper()}:{protocol}"
            for name, protocol in (protocols | {"controller": "PLAINTEXT"}).items()
        ),
        "inter.broker.listener.name": "OPEN",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates.ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": f"{modules}.plain.PlainLoginModule required {users};",
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.clear.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{oauth}.sasl.jaas.config": f"{modules}.oauthbearer.OAuthBearerLoginModule required;",
        f"{oauth}.sasl.server.callback.handler.class": (
            f"{modules}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        ),
        f"{oauth}.connections.max.reauth.ms": 3_600_000,
        "sasl.oauthbearer.jwks.endpoint.url": key_set.as_uri(),
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "create.topic.policy.class.name": "HostedPolicy",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "ssl.principal.mapping.rules": "RULE:^.*$/certified/",
        "super.users": "User:ANONYMOUS;User:certified;User:plain;User:scram;User:oidc",
    }
    accounts = [f"--add-scram=SCRAM-SHA-{bits}=[name=scram,password={SCRAM_PASSWORD}]" for bits in (256, 512)]
    port = int(addresses["open"].rpartition(":")[2])
    options = [
        "-cp",
        _compile_policy(folder),
        f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={key_set.as_uri()}",
    ]
    with LocalKafka(folder, port, properties=properties, format_args=accounts, java_options=options):
        yield addresses


def _compile_policy(folder):
    """Return a class path that has the broker and HostedPolicy."""
    source, jars = Path(__file__).with_name("HostedPolicy.java"), programs.kafka_classpath()
    javac = programs.java().resolve().with_name("javac")
    subprocess.run([javac, "-proc:none", "-cp", jars, "-d", folder, source], check=True)
    return f"{jars}:{folder}"


def secured_redis(folder, certificates, **options):
    port = free_port()
    tls = {
        "port": 0,
        "tls-port": port,
        "tls-cert-file": certificates.server,
        "tls-key-file": certificates.server,
        "tls-ca-cert-file": certificates.ca,
        "tls-auth-clients": "no",
        "requirepass": PASSWORD,
    }
    return LocalRedis(folder, port, options=tls | options)


def administer(server, certificates):
    return redis.Redis(server.host, server.port, password=PASSWORD, ssl=True, ssl_ca_certs=certificates.ca)


@contextmanager
def redis_cluster(folder, certificates):
    """Three primaries with TLS and a password."""
    with ExitStack() as stack:
        nodes = []
        for number in range(3):
            options = {"cluster-enabled": "yes", "cluster-port": free_port(), "tls-cluster": "yes"}
            options["cluster-announce-ip"] = "127.0.0.1"
            nodes.append(stack.enter_context(secured_redis(folder / str(number), certificates, **options)))
        admins = [stack.enter_context(administer(node, certificates)) for node in nodes]
        for number, admin in enumerate(admins):
            admin.execute_command("CLUSTER ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
            for node in nodes[:number]:
                admin.execute_command("CLUSTER MEET", node.host, node.port, node.options["cluster-port"])
        eventually(
            lambda: all(each.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for each in admins)
        )
        yield nodes
