"""Adds the collector's sections to the policy."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from spanward_collector.config.cluster import ClusterSettings
from spanward_collector.config.kafka import KafkaSettings
from spanward_collector.config.proxy import Upstreams
from spanward_collector.exporters.settings import Destination, RetentionSettings, Workspaces
from spanward_collector.exporters.webhook.settings import AlertSettings
from spanward_collector.net.access import AccessSettings
from spanward_collector.net.listening import Address
from spanward_processors.policy import Policy


class GatewayPolicy(Policy):
    workspaces: Workspaces = Field(
        Workspaces(), description="Each workspace is a local database unless it names a backend."
    )
    retention: RetentionSettings = Field(
        RetentionSettings(), description="How long the gateway keeps what it stores itself."
    )
    access: AccessSettings = Field(AccessSettings(), description="Tokens, TLS and the key to the spool.")
    alerts: AlertSettings = Field(AlertSettings(), description="Webhooks for trips, escalations and findings.")
    proxy: Upstreams = Field(
        {}, description="A map from a name to a provider of models, which agents then reach at `/proxy/NAME`."
    )
    cluster: ClusterSettings | None = Field(
        None, description="Joins several gateways or workers. Adding or removing the section takes a restart."
    )
    kafka: KafkaSettings | None = Field(
        None, description="The brokers and topics of `spanward worker`. A change takes a restart."
    )

    @model_validator(mode="after")
    def _shares_in_one_way(self) -> Self:
        if self.kafka and self.cluster and self.cluster.peers:
            raise ValueError("workers find each other through Kafka, so cluster.peers must be left out")
        return self

    def destinations(self) -> list[Destination]:
        return [*self.workspaces.destinations(), *self.alerts.destinations()]

    def with_upstreams(self, upstreams: Upstreams) -> Self:
        """Those of the command line. Where the policy has the same name, only its URL is replaced."""
        merged = {
            name: self.proxy.get(name, given).model_copy(update={"upstream": given.upstream})
            for name, given in upstreams.items()
        }
        return self.model_copy(update={"proxy": self.proxy | merged})

    def linked_to(self, admin: Address) -> Self:
        """Alerts link to the admin port, unless the policy says how people reach it."""
        if "console_url" in self.alerts.model_fields_set or not admin.port:
            return self
        admin = replace(admin, host="127.0.0.1") if admin.is_wildcard else admin
        url = f"{'https' if self.access.tls else 'http'}://{admin}"
        return self.model_copy(update={"alerts": self.alerts.model_copy(update={"console_url": url})})
