from collections.abc import Iterator
from contextlib import contextmanager

import confluent_kafka

from stream_app.kafka.topics import Topics
from stream_app.settings import Settings
from stream_app.settings.sections import KafkaSettings


@contextmanager
def embedded_broker(settings: Settings) -> Iterator[Settings]:
    """Runs librdkafka's broker in this process, on loopback and in memory only.

    Gives the settings with which to use it.
    """
    host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    # It answers an empty fetch only after the whole wait, and makes a topic when asked about it.
    own = {"brokers": f"{broker.host}:{broker.port}", "create_topics": False, "fetch_wait_ms": 5}
    if settings.kafka != KafkaSettings():
        own["kafka"] = KafkaSettings()
    settings = settings.model_copy(update=own)
    for topic in Topics.of(settings).all:
        host.list_topics(topic, timeout=10)
    yield settings
    del host  # the broker lives as long as this client
