"""What every service that consumes Kafka promises. A service's tests share its topics, each with a tenant."""

import pytest
import redis

from stream.admin.erase import erase
from stream.analytics.sink import discard_analytics
from tests.api.harness import new_settings
from tests.runtime.subjects import Analytics, Reflector, Worker
from tests.support.system import System, eventually


@pytest.fixture(scope="module", params=[Worker, Reflector, Analytics], ids=lambda kind: kind.name)
def subject(request, kafka_address, redis_url, tmp_path_factory):
    settings = new_settings(kafka_address, redis_url, session_timeout_ms=6_000)
    with System(settings, tmp_path_factory.mktemp("contract")) as system:
        yield request.param(system)


@pytest.fixture
def tenant(request):
    return request.node.originalname


def assert_once(subject, tenant, numbers):
    if subject.output:
        assert subject.published(tenant, len(numbers)) == list(numbers)
    eventually(lambda: subject.stored(tenant) == len(numbers))


def test_a_killed_service_loses_and_repeats_nothing(subject, tenant):
    subject.send(tenant, range(10))
    assert_once(subject, tenant, range(10))
    subject.send(tenant, range(10, 40))
    subject.process.kill()
    subject.send(tenant, range(40, 50))
    subject.start()
    assert_once(subject, tenant, range(50))


def test_a_second_instance_shares_the_work_and_then_takes_over(subject, tenant):
    first = subject.process
    subject.send(tenant, range(10))
    subject.start()
    subject.send(tenant, range(10, 30))
    first.stop()
    subject.send(tenant, range(30, 40))
    assert_once(subject, tenant, range(40))
    assert first.exit_code == 0


def flush(subject):
    if subject.name == "api":
        subject.system.operate(discard_analytics)
        return
    settings = subject.system.settings
    with redis.Redis.from_url(settings.redis.get_secret_value()) as client:
        client.delete(*client.scan_iter(f"{settings.deployment_name}:*"))


def test_a_flushed_redis_is_rebuilt_and_nothing_is_published_again(subject, tenant):
    subject.send(tenant, range(10))
    assert_once(subject, tenant, range(10))
    flush(subject)
    assert_once(subject, tenant, range(10))
    subject.send(tenant, range(10, 20))
    assert_once(subject, tenant, range(20))


def test_what_is_erased_stays_erased_through_a_rebuild_and_later_input_counts(subject, tenant):
    subject.send(tenant, range(10))
    assert_once(subject, tenant, range(10))
    subject.system.operate(lambda deployment: erase(deployment, tenant, None))
    eventually(lambda: subject.stored(tenant) == 0)
    flush(subject)
    subject.send(tenant, range(10, 13))
    eventually(lambda: subject.stored(tenant) == 3)


def test_input_that_retention_removed_is_reported_and_work_goes_on(subject, tenant):
    subject.send(tenant, range(10))
    assert_once(subject, tenant, range(10))
    subject.process.stop()
    subject.send(tenant, range(10, 20))
    subject.system.truncate(subject.input)
    subject.send(tenant, range(20, 30))
    subject.start()
    assert_once(subject, tenant, [*range(10), *range(20, 30)])
    assert "retention removed" in subject.process.log_path.read_text()
    assert subject.reported_lost() in (10, None)
