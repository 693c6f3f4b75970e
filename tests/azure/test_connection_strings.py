"""Nothing here connects to anything."""

import json
import uuid

import pytest

from spanward_collector.config.loading import load_policy
from spanward_collector.errors import UserError
from spanward_collector.exporters.backends.application_insights.settings import Connection
from spanward_collector.exporters.settings import Workspaces
from spanward_processors.otlp.signals import Signal

KEY, OTHER = (str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in ("key", "other"))  # the same in each test process
NAMED, ENDPOINT = f"InstrumentationKey={KEY}", "IngestionEndpoint=https://in.example/"


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        (f"{NAMED};{ENDPOINT};LiveEndpoint=https://live.example/;ApplicationId={OTHER}", "https://in.example:443"),
        (f'\ufeff"{ENDPOINT.upper()} ; {NAMED.upper()};"\r\n', "https://in.example:443"),
        (f"{NAMED};IngestionEndpoint=http://127.0.0.1:9/a/v2/track", "http://127.0.0.1:9/a"),
        (f"{NAMED};EndpointSuffix=cloud.example;Location=north", "https://north.dc.cloud.example:443"),
        (NAMED, "https://dc.services.visualstudio.com:443"),
    ],
)
def test_the_endpoint_follows_from_the_string(text, endpoint):
    assert Connection.parse(text) == Connection(endpoint, KEY)


@pytest.mark.parametrize(
    ("section", "mistake"),
    [
        ({"connection_string": KEY}, "expected InstrumentationKey="),
        ({"connection_string": ""}, "expected InstrumentationKey="),
        ({"connection_string": ENDPOINT}, "needs an InstrumentationKey"),
        ({"connection_string": f"{NAMED},{ENDPOINT}"}, "which is a GUID"),
        ({"connection_string": f"{NAMED};IngestionEndpoint="}, "must be a URL"),
        ({"connection_string": f"{NAMED};IngestionEndpoint=ftp://{KEY}"}, "must be a URL"),
        ({"connection_string": f"{NAMED};IngestionEndpoint:https://in.example/"}, "expected InstrumentationKey="),
        ({"connection_string": f"{NAMED};IngestonEndpoint=https://in.example/"}, "no IngestionEndpoint"),
        ({"connection_string": f"{NAMED};{ENDPOINT}LiveEndpoint=https://b/"}, "a semicolon is missing"),
        ({"connection_string": f"{NAMED};Authorization=AAD"}, "Entra"),
        ({f"{NAMED};{ENDPOINT}": None}, "belongs under the key"),
        (f"{NAMED};{ENDPOINT}", "belongs under the key"),
    ],
)
def test_a_mistake_is_named_without_the_key(section, mistake, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(
        json.dumps({"workspaces": {"hot": {"application_insights": section}}})
    )
    with pytest.raises(UserError, match=mistake) as error:
        load_policy(policy)
    assert KEY not in str(error.value)


def test_workspaces_that_name_one_resource_share_a_destination():
    def section(text):
        return {"application_insights": {"connection_string": text}}

    workspaces = Workspaces(
        hot=section(f"{NAMED};{ENDPOINT}") | {"otlp": {"endpoint": "https://in.example"}},
        cold=section(f"{ENDPOINT[:-1]};{NAMED.upper()}"),
        breaker=section(f"InstrumentationKey={OTHER};{ENDPOINT}") | {"local": True},
    )
    routes = {one.name: one.route.workspaces for one in workspaces.destinations()}
    assert set(routes) == {"hot/otlp", "hot/application_insights", "breaker/local", "breaker/application_insights"}
    assert routes["hot/application_insights"] == dict.fromkeys(("hot", "cold"), frozenset(Signal) - {Signal.METRICS})
    assert KEY not in repr(workspaces.destinations()) + repr(workspaces.hot.application_insights.connection)
