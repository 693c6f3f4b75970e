"""Checks the topics at the start, and creates those that are missing."""

import logging
import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from spanward_collector.cluster.kafka.clients import LARGEST_PAGE, Brokers
from spanward_collector.errors import UserError

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10
_RECORD_OVERHEAD = 64 << 10
_HOUR_MS = 3_600_000
_FATAL = (KafkaError._AUTHENTICATION, KafkaError._SSL)


def prepare_topics(brokers: Brokers) -> int:
    """Returns the number of partitions."""
    errors: list[KafkaError] = []
    topics = brokers.settings.topics
    try:
        admin = AdminClient(brokers.config(on_error=errors.append))
        found = _partition_counts(admin, errors)
        shared = [topics.traces, topics.logs, topics.metrics, topics.state]
        count = next((found[name] for name in shared if name in found), brokers.settings.partitions)
        if different := [name for name in shared if found.get(name, count) != count]:
            counts = ", ".join(f"{name} has {found[name]}" for name in shared if name in found)
            raise UserError(f"the topic {different[0]} needs as many partitions as the others: {counts}")
        _create(admin, [topic for topic in _wanted(brokers, count) if topic.topic not in found])
        if topics.state in found:
            _check_compacted(admin, topics.state)
    except KafkaException as error:
        raise UserError(f"Kafka's topics cannot be prepared: {error.args[0].str()}") from None
    return count


def _partition_counts(admin: AdminClient, errors: list[KafkaError]) -> dict[str, int]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return {name: len(topic.partitions) for name, topic in admin.list_topics(timeout=1).topics.items()}
        except KafkaException as failure:
            admin.poll(0)
            causes = [failure.args[0], *(one for one in errors if one.code() != KafkaError._ALL_BROKERS_DOWN)]
            if causes[-1].code() in _FATAL or time.monotonic() > deadline:
                raise UserError(f"cannot connect to kafka.brokers: {causes[-1].str()}") from None


def _wanted(brokers: Brokers, partitions: int) -> list[Any]:
    # Roomy, since the Collector's exporter does not split a trace's spans over records.
    topics, largest = brokers.settings.topics, max(brokers.settings.max_record_size, LARGEST_PAGE) + _RECORD_OVERHEAD
    telemetry = {"max.message.bytes": str(largest), "message.timestamp.type": "LogAppendTime"}
    # Only closed segments are compacted, and a worker reads all that is left when it takes over.
    state = {
        "cleanup.policy": "compact",
        "max.message.bytes": str(LARGEST_PAGE),
        "segment.bytes": str(2 * LARGEST_PAGE),
        "segment.ms": str(_HOUR_MS),
        "max.compaction.lag.ms": str(_HOUR_MS),
        "delete.retention.ms": str(_HOUR_MS),
    }
    return [
        *(NewTopic(name, partitions, config=telemetry) for name in (topics.traces, topics.logs, topics.metrics)),
        NewTopic(topics.state, partitions, config=state),
        NewTopic(topics.set_aside, 1, config={"max.message.bytes": str(largest + _RECORD_OVERHEAD)}),
    ]


def _create(admin: AdminClient, missing: list[Any]) -> None:
    for name, creation in (admin.create_topics(missing, request_timeout=30) if missing else {}).items():
        try:
            creation.result()
            log.info("created the topic %s", name)
        except KafkaException as refusal:
            if (error := refusal.args[0]).code() != KafkaError.TOPIC_ALREADY_EXISTS:  # by another worker, just now
                raise UserError(f"the topic {name} is missing, and cannot be created: {error.str()}") from None


def _check_compacted(admin: AdminClient, topic: str) -> None:
    (asking,) = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)], request_timeout=10).values()
    try:
        policy = asking.result()["cleanup.policy"].value
    except KafkaException as refusal:
        log.warning("could not check that the topic %s is compacted: %s", topic, refusal.args[0].str())
    else:
        if policy != "compact":
            raise UserError(f"the topic {topic} must have cleanup.policy=compact, or trips would expire with it")
