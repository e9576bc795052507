import asyncio
import re
import time

import pytest
from confluent_kafka.admin import AclBinding, AdminClient

from stream.admin.doctor.main import examine
from stream.errors import SurpriseError
from stream.local.servers import free_port
from stream.local.stack import create_topics
from stream.runtime.deployment import open_deployment
from stream.runtime.kafka.topics import new_topic_config, open_admin, readable_configs
from stream.runtime.outages import OUTAGES, describe_outage, explain_outage
from tests.security.oidc import AUDIENCE, CLIENT_ID, LIFETIME_SECONDS
from tests.security.scoring import assert_scores
from tests.security.servers import MARK, PASSWORD, SCRAM_PASSWORD
from tests.support.comparing import assert_equal_to_library
from tests.support.episodes import make_episodes
from tests.support.system import changed, eventually, probe, run_cli


@pytest.fixture(scope="module")
def kafka_address(listeners):
    return listeners["open"]


@pytest.fixture
def ways_in(listeners, certificates, issuer):
    tls = {"kafka_ca_file": certificates.ca}
    scram = {"kafka_username": "scram", "kafka_password": SCRAM_PASSWORD}
    return {
        "certificate": {
            "kafka": listeners["mutual"],
            "kafka_cert_file": certificates.client,
            "kafka_key_file": certificates.locked_key,
            "kafka_key_password": PASSWORD,
            **tls,
        },
        "oidc": {
            "kafka": listeners["oauth"],
            "kafka_oauth_url": issuer.url,
            "kafka_oauth_scope": "a b",
            "kafka_oauth_audience": AUDIENCE,
            "kafka_oauth_extensions": {"logicalCluster": "lkc-1"},
            "kafka_username": CLIENT_ID,
            "kafka_password": PASSWORD,
            **tls,
        },
        "plain": {"kafka": listeners["sasl"], "kafka_username": "plain", "kafka_password": PASSWORD, **tls},
        "scram-512": {"kafka": listeners["sasl"], "kafka_sasl_mechanism": "scram-sha-512", **scram, **tls},
        "scram-256": {"kafka": listeners["clear"], "kafka_sasl_mechanism": "SCRAM-SHA-256", **scram},
    }


@pytest.mark.parametrize("way", ["certificate", "scram-512", "scram-256"])
def test_a_worker_scores_through_it(system, ways_in, way):
    assert_scores(system, **ways_in[way])


def test_a_worker_scores_over_plain_with_only_the_documented_acls(system, ways_in):
    limited = ways_in["plain"] | {"kafka_username": "limited"}
    settings = changed(system.settings, **limited)
    (refusal,) = asyncio.run(examine(settings))["topics"]
    assert refusal.level == "fail"
    assert "ACLs" in refusal.fix
    with pytest.raises(SurpriseError, match=r"refused to create .* Authorization failed"):
        create_topics(settings)

    grants = [
        ("TOPIC", settings.topic, ["READ", "WRITE", "CREATE", "ALTER", "DESCRIBE_CONFIGS"]),
        ("GROUP", f"{settings.deployment_name}.", ["READ"]),
        ("TRANSACTIONAL_ID", f"{settings.deployment_name}.", ["WRITE"]),
    ]
    admin = AdminClient({"bootstrap.servers": system.settings.kafka})
    bindings = [
        AclBinding(kind, prefix, "PREFIXED", "User:limited", "*", operation, "ALLOW")
        for kind, prefix, operations in grants
        for operation in operations
    ]
    for granted in admin.create_acls(bindings).values():
        granted.result()
    eventually(lambda: asyncio.run(examine(settings))["topics"][0].level == "warn")
    create_topics(settings)
    assert_scores(system, **limited)
    assert {each.level for findings in asyncio.run(examine(settings)).values() for each in findings} == {"ok"}


async def test_each_wrong_setting_is_named(settings, ways_in, listeners, certificates, issuer):
    no_certificate = dict.fromkeys(["kafka_cert_file", "kafka_key_file", "kafka_key_password"])
    no_login = dict.fromkeys(["kafka_username", "kafka_password"])
    mistakes = [
        ("plain", {"kafka_password": f"{MARK}-wrong"}, "refused the user name or password for PLAIN"),
        ("scram-512", {"kafka_password": f"{MARK}-wrong"}, "refused the user name or password for SCRAM"),
        ("scram-256", {"kafka_username": "nobody"}, "refused the user name or password"),
        ("plain", {"kafka_sasl_mechanism": "SCRAM-SHA-256"}, "mechanism to PLAIN or SCRAM-SHA-512"),
        ("plain", no_login, "set kafka_username and kafka_password"),
        ("plain", {"kafka_ca_file": certificates.other_ca}, "not trusted .* set kafka_ca_file"),
        ("plain", {"kafka_ca_file": None, "kafka_tls": True}, "not trusted .* set kafka_ca_file"),
        ("plain", {"kafka": listeners["sasl"].replace("127.0.0.1", "localhost")}, "Hostname mismatch"),
        ("plain", {"kafka_ca_file": None}, "expects TLS"),
        ("plain", {"kafka": listeners["clear"]}, "does not answer TLS"),
        ("scram-256", {"kafka": listeners["open"]}, "takes no login on this port"),
        ("oidc", {"kafka_password": f"{MARK}-wrong"}, "token endpoint answered 401; .* kafka_password"),
        ("oidc", {"kafka_oauth_audience": "other"}, "refused the token; .* kafka_oauth_audience"),
        ("oidc", {"kafka_oauth_url": f"{issuer.url}/page"}, "has no access_token"),
        ("oidc", {"kafka_oauth_url": f"http://127.0.0.1:{free_port()}"}, "endpoint cannot be reached"),
        ("oidc", {"kafka": listeners["sasl"]}, "does not offer OAUTHBEARER"),
        ("certificate", no_certificate, "client certificate is missing"),
        ("certificate", no_certificate | {"kafka_cert_file": certificates.stranger}, "client certificate"),
    ]
    for way, mistake, expected in mistakes:
        with pytest.raises(OUTAGES) as caught:
            async with open_deployment(changed(settings, **ways_in[way] | mistake)):
                pass
        message = describe_outage(caught.value)
        assert re.search(expected, message), (way, mistake)
        assert MARK not in message


async def test_a_running_client_s_silence_is_explained(settings, ways_in, listeners):
    revoked = changed(settings, **ways_in["plain"] | {"kafka_password": "revoked"})
    assert "refused the user name or password" in await explain_outage(TimeoutError(), revoked)
    astray = changed(settings, kafka=listeners["astray"])
    assert "advertised.listeners" in await explain_outage(TimeoutError(), astray)
    assert "advertised.listeners" in (await examine(astray))["kafka"][0].fix
    assert await explain_outage(TimeoutError(), settings) == "Kafka: no answer in time"


def test_a_wrong_password_is_named_by_commands_the_log_and_readiness(system, ways_in):
    wrong = ways_in["plain"] | {"kafka_password": f"{MARK}-wrong", "log_level": "debug"}
    worker = system.start("worker", wait=False, **wrong)
    result = run_cli("baseline", "list", settings=changed(system.settings, **wrong))
    examined = run_cli("doctor", settings=changed(system.settings, **wrong))
    assert result.returncode == examined.returncode == 1
    assert result.stderr.startswith("error: Kafka: ")
    worker.wait_for_log("refused the user name or password", 60)
    readiness = probe(worker, "/readyz")
    assert readiness.status_code == 503
    for text in (
        result.stderr,
        examined.stdout + examined.stderr,
        readiness.text,
        worker.log_path.read_text(),
    ):
        assert "refused the user name or password" in text
        assert MARK not in text


def test_a_worker_scores_with_oidc_tokens_past_their_expiry(system, ways_in, issuer):
    """The broker closes each connection when its token expires, as hosted brokers do."""
    episodes = make_episodes(40, agents=12)
    worker = system.start("worker", log_level="debug", **ways_in["oidc"])
    system.send(episodes[:20])
    system.read(system.topics.scored, 20)
    time.sleep(LIFETIME_SECONDS + 1)
    system.send(episodes[20:])
    assert_equal_to_library(system, episodes, [])
    assert issuer.requests[-1] == {"grant_type": "client_credentials", "scope": "a b", "audience": AUDIENCE}
    assert len(issuer.tokens) > 1
    assert not any(secret in worker.log_path.read_text() for secret in (MARK, *issuer.tokens))


@pytest.mark.parametrize(
    ("policy", "tuning"), [("strict", {"segment.bytes", "max.compaction.lag.ms"}), ("serverless", set())]
)
async def test_topics_are_compacted_with_the_tuning_that_a_policy_allows(settings, policy, tuning):
    settings = changed(settings, topic=policy, otlp_topic=f"{policy}.otlp", partitions=1)
    async with open_deployment(settings) as deployment, open_admin(settings) as admin:
        configs = await readable_configs(admin, deployment.topics.compacted)
    for name, config in configs.items():
        kept = {key for key, value in new_topic_config(settings, name).items() if config[key] == value}
        assert kept == {"cleanup.policy", *tuning}


def test_a_refusal_gives_the_cause_and_advice_that_includes_compaction(settings):
    advice = r"allow cleanup.policy=compact\. .* yourself with 1 partition and cleanup.policy=compact\.$"
    with pytest.raises(SurpriseError, match=advice):
        create_topics(changed(settings, topic="uncompacted"))


def test_an_override_that_a_policy_refuses_is_reported_and_not_dropped(settings):
    with pytest.raises(SurpriseError, match=r"allow segment.ms=60000\. .*topic_configs"):
        create_topics(changed(settings, topic="strict2", topic_configs={"*": {"segment.ms": 60_000}}))
