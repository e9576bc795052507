"""Starting and stopping clients, which exercises every private part in kafka/compat/clients.py."""

import asyncio

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from stream.local.servers import free_port
from stream.runtime.compat.clients import cancel_sending, connection_options, network_client
from stream.runtime.kafka.connection import KafkaUnusableError, client_options, security_options, started
from stream.settings import Settings

CLIENTS = pytest.mark.parametrize("kind", [AIOKafkaConsumer, AIOKafkaProducer])


async def test_a_consumer_that_stops_while_a_fetch_waits_to_retry_does_not_cancel_its_caller(settings):
    async with started(AIOKafkaConsumer(**client_options(settings))) as consumer:
        await asyncio.sleep(0.1)  # Its fetcher first drops whatever is pending.
        backing_off = asyncio.create_task(asyncio.sleep(60))
        consumer._fetcher._pending_tasks.add(backing_off)
    assert backing_off.cancelled()


@CLIENTS
@pytest.mark.parametrize("login", [{"kafka_tls": True}, {"kafka_oauth_url": "http://127.0.0.1/never-asked"}])
async def test_a_client_gives_back_the_options_that_it_was_made_with(kind, login):
    settings = Settings(kafka="127.0.0.1:1,127.0.0.1:2", kafka_username="a", kafka_password="b", **login)
    client = kind(**client_options(settings))
    servers, security = connection_options(client)
    await client.stop()
    assert servers == ["127.0.0.1:1", "127.0.0.1:2"]
    assert security.items() >= security_options(settings).items()


@CLIENTS
async def test_a_failed_start_names_the_broker_and_the_cause(kind):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(KafkaUnusableError, match=f"{address} cannot be reached"):
        async with started(kind(**client_options(Settings(kafka=address)))):
            pass


@CLIENTS
async def test_a_stopped_client_leaves_no_task_behind(kind, settings):
    before = asyncio.all_tasks()
    async with started(kind(**client_options(settings))) as client:
        assert (await network_client(client).fetch_all_metadata()).brokers()
    await asyncio.sleep(0.05)
    assert asyncio.all_tasks() <= before


async def test_a_producer_sends_nothing_once_its_sending_is_cancelled(deployment):
    async with started(AIOKafkaProducer(**client_options(deployment.settings))) as producer:
        await producer.send_and_wait(deployment.topics.scored, b"first", partition=0)
        await cancel_sending(producer)
        second = await producer.send(deployment.topics.scored, b"second", partition=0)
        assert not (await asyncio.wait([second], timeout=0.3))[0]
