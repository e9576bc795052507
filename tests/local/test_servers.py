import ipaddress
import socket

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from redis import Redis

from stream.errors import SurpriseError
from stream.local.servers import LocalKafka, LocalRedis, free_port

pytestmark = pytest.mark.server


def listening_hosts(server):
    sockets = psutil.Process(server.pid).net_connections()
    hosts = [ipaddress.ip_address(each.laddr.ip) for each in sockets if each.status == psutil.CONN_LISTEN]
    return [str(getattr(host, "ipv4_mapped", None) or host) for host in hosts]


def commit_one_record(address):
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic("kept", 1)])["kept"].result(30)
    producer = Producer({"bootstrap.servers": address, "transactional.id": "test"})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce("kept", b"remember me")
    producer.commit_transaction(30)


def first_record(address):
    consumer = Consumer({"bootstrap.servers": address, "group.id": "test", "enable.auto.commit": False})
    consumer.assign([TopicPartition("kept", 0, 0)])
    record = consumer.poll(30)
    consumer.close()
    return record.value()


def test_kafka_listens_on_loopback_and_keeps_a_transaction_through_a_crash(tmp_path):
    before = set(psutil.Process().children())
    with LocalKafka(tmp_path / "my data, é", free_port()) as kafka:
        assert listening_hosts(kafka) == ["127.0.0.1", "127.0.0.1"]
        commit_one_record(kafka.address)
        kafka.kill()
        kafka.start()
        assert first_record(kafka.address) == b"remember me"
    assert set(psutil.Process().children()) <= before


def test_redis_listens_on_loopback_and_keeps_a_write_through_a_crash(tmp_path):
    before = set(psutil.Process().children())
    with LocalRedis(tmp_path / "my data, é", free_port(), "localhost") as redis:
        assert listening_hosts(redis) == ["127.0.0.1"]
        Redis.from_url(redis.url).set("kept", "remember me")
        redis.kill()
        redis.start()
        assert Redis.from_url(redis.url).get("kept") == b"remember me"
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("server", [LocalKafka, LocalRedis])
def test_a_taken_port_is_named(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(
            SurpriseError, match=f"{server.__name__.removeprefix('Local')}.*port {port} is already in use"
        ):
            server(tmp_path, port).start()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_a_host_that_is_not_loopback_is_refused(host, tmp_path):
    with pytest.raises(SurpriseError, match="loopback only"):
        LocalRedis(tmp_path, free_port(), host).start()


def test_a_data_folder_serves_one_server_at_a_time(tmp_path):
    with LocalRedis(tmp_path, free_port()), pytest.raises(SurpriseError, match="Another Redis is using"):
        LocalRedis(tmp_path, free_port()).start()


def test_a_failed_start_shows_the_log(tmp_path):
    with pytest.raises(SurpriseError, match=r"(?s)Redis exited with code 1.*no-such-option"):
        LocalRedis(tmp_path, free_port(), options={"no-such-option": 1}).start()
