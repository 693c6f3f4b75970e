"""A real Kafka broker on loopback, from the jars that tests/integration/kafka/pom.xml names, and workers on it."""

import contextlib
import hashlib
import os
import secrets
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.gateway import ForkedGateway, Gateway, eventually
from tests.support.otelcol import CACHE, free_addresses

POM = Path(__file__).parents[1] / "integration" / "kafka" / "pom.xml"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
JAVA = ["java", "-Xmx400m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
QUIET = {"log_level": 0, "enable.metrics.push": False}


def kafka_jars():
    jars = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:16]}"
    if not jars.exists():
        assert shutil.which("mvn"), "This fetches the Kafka broker, which needs Maven and Java 17 or newer."
        unfinished = jars.with_suffix(f".{os.getpid()}")
        subprocess.run(["mvn", "-q", "-B", "-f", POM, COPY_JARS, f"-DoutputDirectory={unfinished}"], check=True)
        unfinished.replace(jars)
    return jars


class Broker:
    """With `key_and_certificate`, a PEM file, it also listens for SASL over TLS at `secure`."""

    def __init__(self, folder, key_and_certificate=None):
        self.address, self.secure, controller = free_addresses(3)
        self.user, self.password = "spanward", secrets.token_hex()
        self.data = folder / "data"
        self._folder, self._java = folder, [*JAVA, "-cp", f"{kafka_jars()}/*"]
        listeners = f"PLAINTEXT://{self.address}" + (f",SASL_SSL://{self.secure}" if key_and_certificate else "")
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{self.user}="{self.password}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "log.dirs": self.data,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 2000,
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.cleaner.backoff.ms": 500,
            "log.index.size.max.bytes": 1 << 20,
        }
        if key_and_certificate:
            settings |= {
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": key_and_certificate,
                "sasl.enabled.mechanisms": "PLAIN",
                "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            }
        self._settings = folder / "server.properties"
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def __enter__(self):
        formatting = ["kafka.tools.StorageTool", "format", "-t", "c3BhbndhcmQtdGVzdGluZw", "-c", self._settings]
        subprocess.run([*self._java, *formatting], check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        log = self._folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen([*self._java, "kafka.Kafka", self._settings], stdout=output, stderr=output)
        eventually(lambda: "Kafka Server started" in log.read_text() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address} | QUIET)

    def produce(self, topic, value, key=None, partition=0, **more):
        producer = Producer({"bootstrap.servers": self.address} | QUIET)
        producer.produce(topic, value, key, partition, **more)
        assert not producer.flush(30)

    def records(self, topic):
        """All that the topic holds now."""
        with self._consumer("tests") as consumer:
            unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, partition, 0) for partition in unread])
            records = []
            while unread:
                message = consumer.poll(30)
                if not message.error():
                    records.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(message.error())
            return records

    def committed(self, group, topic, partition):
        with self._consumer(group) as consumer:
            return consumer.committed([TopicPartition(topic, partition)], 30)[0]

    def _consumer(self, group):
        settings = {"group.id": group, "enable.partition.eof": True, "enable.auto.commit": False}
        settings |= {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
        return contextlib.closing(Consumer({"bootstrap.servers": self.address} | settings | QUIET))


class Worker(Gateway):
    subcommand = "worker"

    @property
    def partitions(self):
        return self.metric("kafka_partitions")


class ForkedWorker(Worker, ForkedGateway):
    pass


class Workers(contextlib.ExitStack):
    """A group of workers, with topics of their own."""

    def __init__(self, broker, folder, policy=None, kind=Worker, **kafka):
        super().__init__()
        self._kind = kind
        self.group, self.running, self._folder = secrets.token_hex(4), [], folder
        self.topics = {name: f"{name}-{self.group}" for name in ("traces", "logs", "metrics", "state", "set_aside")}
        usual = {"brokers": broker.address, "group": self.group, "topics": self.topics, "partitions": 6}
        self.kafka = usual | {"session_timeout": "4s"} | kafka
        self.policy = {"cluster": {"secret": secrets.token_hex()}, "kafka": self.kafka} | (policy or {})

    def new(self, *arguments):
        """One that is not started."""
        (folder := self._folder / f"worker-{secrets.token_hex(4)}").mkdir()
        return self._kind(folder, self.policy, arguments=arguments)

    def add(self, *arguments):
        self.running.append(worker := self.enter_context(self.new(*arguments)))
        self.callback(self._show_log, worker)
        return worker

    def add_several(self, count):
        """At the same time, so that they also race to create the topics."""
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(lambda _: self.add(), range(count)))

    def _show_log(self, worker):
        if "PYTEST_CURRENT_TEST" in os.environ:  # pytest shows it when the test fails
            print(worker.log)

    def lose(self, worker):
        """With its disk."""
        worker.kill()
        shutil.rmtree(worker.data)
        self.running.remove(worker)

    def balanced(self):
        """Waits until every partition has its owner, and every worker that wants any has its share."""

        def is_so():
            shares = [one.partitions for one in self.running if "--receive-only" not in one.arguments]
            time.sleep(0.1)
            return sum(shares) == self.kafka["partitions"] and max(shares) - min(shares) <= 1

        eventually(is_so, 90)
        return self.running
