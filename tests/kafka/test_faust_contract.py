"""What stream/kafka/chunked_faust.py overrides or reaches into. An upgrade that moves it fails here."""

import inspect

import pytest
from aiokafka.consumer.fetcher import Fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import Assignment, SubscriptionState, TopicPartitionState
from aiokafka.producer.sender import Sender
from faust import App
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread, Consumer

from stream.kafka import chunked_faust

OVERRIDES = {
    chunked_faust._Thread: ["_create_worker_consumer"],
    chunked_faust._Consumer: [
        "_new_consumer_thread",
        "getmany",
        "track_message",
        "highwater",
        "perform_seek",
        "commit",
        "verify_all_partitions_active",
    ],
    chunked_faust.ChunkedApp: ["on_started", "_new_transport", "_create_directories"],
    chunked_faust.ChunkedApp.BootStrategy: ["kafka_consumer"],
}


@pytest.mark.parametrize(
    ("ours", "name"), [(ours, name) for ours, names in OVERRIDES.items() for name in names]
)
def test_each_override_replaces_a_method_with_the_same_parameters(ours, name):
    replaced = getattr(ours.__base__, name)
    assert list(inspect.signature(vars(ours)[name]).parameters) == list(
        inspect.signature(replaced).parameters
    )


@pytest.mark.parametrize(
    ("caller", "call"),
    [
        (Consumer._drain_messages, "self.getmany"),
        (AIOKafkaConsumerThread._create_consumer, "self._create_worker_consumer("),
        (App.transport.fget, "self._new_transport("),
        (App.on_first_start, "self._create_directories("),
    ],
)
def test_faust_still_calls_them(caller, call):
    assert call in inspect.getsource(caller)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Fetcher, "fetched_records"),
        (GroupCoordinator, "check_errors"),
        (SubscriptionState, "reassignment_in_progress"),
        (Assignment, "state_value"),
        (TopicPartitionState, "has_valid_position"),
        (Sender, "sender_task"),
    ],
)
def test_aiokafka_still_has_what_we_use(owner, name):
    assert hasattr(owner, name)
