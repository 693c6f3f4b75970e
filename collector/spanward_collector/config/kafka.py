"""The `kafka` section of a policy."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, SecretStr, field_validator, model_validator

from spanward_collector.config.cluster import Secret
from spanward_collector.net.tls import ClientTls
from spanward_processors.base.settings import Count, Duration, OneOrMore, Settings, Size
from spanward_processors.otlp.signals import Signal


def _is_topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("a topic's name is made of letters, digits, dots, dashes and underscores")
    return name


Topic = Annotated[str, AfterValidator(_is_topic)]


class Topics(Settings):
    traces: Topic = Field("otlp_spans", description="Spans, unscrubbed, keyed by trace id.")
    logs: Topic = Field("otlp_logs", description="Log records, unscrubbed, keyed by trace id where they have one.")
    metrics: Topic = Field("otlp_metrics", description="Metrics, unscrubbed.")
    state: Topic = Field(
        "spanward_state",
        description="The workers' state, compacted and encrypted. Each `group` needs its own.",
    )
    set_aside: Topic = Field(
        "spanward_set_aside", description="Records that could not be read, with the cause in a header."
    )

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        if len({name for _, name in self}) < len(type(self).model_fields):
            raise ValueError("each of the five topics needs a name of its own")
        return self

    def of(self, signal: Signal) -> str:
        return str(getattr(self, signal))


class Sasl(Settings):
    mechanism: Literal["plain", "scram-sha-256", "scram-sha-512"] = Field(
        "plain", description="`plain` sends the password as it is, so use it with `tls`."
    )
    username: str = Field(min_length=1, description="The user that the brokers know.")
    password: SecretStr = Field(description="The user's password.")


class KafkaSettings(Settings):
    brokers: Annotated[tuple[str, ...], OneOrMore] = Field(description="The bootstrap brokers, each as `HOST:PORT`.")
    group: str = Field("spanward", min_length=1, description="The consumer group in which the workers share the work.")
    topics: Topics = Field(
        Topics(), description="All but `set_aside` must have as many partitions. Those that are missing are created."
    )
    partitions: Count = Field(
        12, description="The partitions of new topics, and so the most workers that can have work."
    )
    max_record_size: Size = Field(
        ByteSize(1_000_000),
        ge=10_000,
        le=100 << 20,
        description="The largest record that a worker produces, which the topics must allow. A single span above "
        "this is refused.",
    )
    session_timeout: Duration = Field(
        10,
        ge=2,
        le=240,
        description="How long a worker may be silent before it loses its partitions. Brokers usually require 6s "
        "or more.",
    )
    former_secrets: Annotated[tuple[Secret, ...], OneOrMore] = Field(
        (), description="Earlier values of `cluster.secret`, until the state topic has been encrypted with the new one."
    )
    tls: ClientTls | None = Field(
        None, description="Connect with TLS. `{}` trusts the usual authorities, and shows no certificate."
    )
    sasl: Sasl | None = Field(None, description="Log in with a user name and a password.")

    @field_validator("brokers")
    @classmethod
    def _are_addresses(cls, brokers: tuple[str, ...]) -> tuple[str, ...]:
        each = tuple(one.strip() for text in brokers for one in text.split(",") if one.strip())
        if not each or not all(re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}", one) for one in each):
            raise ValueError("expected HOST:PORT, such as kafka-0:9092")
        return each
