"""Sends the metrics to cold as OTLP, through the same path as metrics from agents."""

import asyncio
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp
from prometheus_client.core import Metric, Sample

from spanward_collector.admin.metrics import Metrics
from spanward_collector.errors import BusyError
from spanward_collector.service.gateway import Gateway
from spanward_processors.otlp.signals import RawRequest
from spanward_processors.otlp.values import key_values

_PAUSE = 0.25
_CUMULATIVE = otlp.AGGREGATION_TEMPORALITY_CUMULATIVE


async def export_metrics(gateway: Gateway, metrics: Metrics) -> None:
    """The figures are cumulative, so an export that finds no room is made up for by the next."""
    exported = time.monotonic()
    while True:
        await asyncio.sleep(_PAUSE)
        if (every := gateway.policy.metrics.export_every) and time.monotonic() - exported >= every:
            exported, families = time.monotonic(), await metrics.snapshot()
            requests = await asyncio.to_thread(list, _requests(families, metrics.started, time.time_ns()))
            with suppress(BusyError):
                await gateway.accept(map(RawRequest.of, requests))


def _requests(families: Iterable[Metric], started: int, now: int) -> Iterator[ExportMetricsServiceRequest]:
    """Yields one request for each metric, which keeps the requests small."""
    resource = {"service.name": "spanward", "service.instance.id": f"{socket.gethostname()}-{started:x}"}
    times = {"start_time_unix_nano": started, "time_unix_nano": now}
    for family in families:
        if family.samples:
            request = ExportMetricsServiceRequest()
            group = request.resource_metrics.add(resource={"attributes": key_values(resource)})
            group.scope_metrics.add(scope={"name": "spanward"}, metrics=[_metric(family, times)])
            yield request


def _metric(family: Metric, times: dict[str, Any]) -> otlp.Metric:
    metric = otlp.Metric(name=family.name, description=family.documentation)
    if family.type == "histogram":
        metric.unit, metric.histogram.aggregation_temporality = "s", _CUMULATIVE
        for labels, samples in groupby(family.samples, _series_of):
            *buckets, count, total = samples
            metric.histogram.data_points.add(
                attributes=key_values(labels),
                count=int(count.value),
                sum=total.value,
                explicit_bounds=[float(bucket.labels["le"]) for bucket in buckets[:-1]],
                bucket_counts=[int(upto - below) for below, upto in pairwise([0, *(one.value for one in buckets)])],
                **times,
            )
        return metric
    if family.type == "counter":
        metric.sum.aggregation_temporality, metric.sum.is_monotonic = _CUMULATIVE, True
    points = (metric.sum if family.type == "counter" else metric.gauge).data_points
    for sample in family.samples:
        points.add(attributes=key_values(sample.labels), as_double=sample.value, **times)
    return metric


def _series_of(sample: Sample) -> dict[str, str]:
    return {name: value for name, value in sample.labels.items() if name != "le"}
