"""Runs that cannot be counted, and those that only log events tell of, through a real gateway."""

import json

from tests.support.commands import spanward_here
from tests.support.gateway import eventually
from tests.support.spans import logs, new_trace, request, root, span


def test_an_unknown_convention_is_named_in_the_log_the_metrics_and_explain(serve, tmp_path):
    gateway, trace, web = serve({"sampling": {"settle_after": 0}}), new_trace(), new_trace()
    gateway.send(request(root(web, {"http.route": "/chat"}), service="web"))
    gateway.send(request(span(trace, 2, {"acme.prompt_tokens": 70}, name="think"), root(trace)))
    eventually(lambda: "Model calls are not recognised" in gateway.log)
    assert f"in run {trace.hex()} of shop" in gateway.log
    assert web.hex() not in gateway.log
    eventually(lambda: gateway.metric("spans_delivered_total", destination="cold/local") == 3)
    assert gateway.metric("uncounted_runs_total", service="shop", gap="unknown_convention") == 1

    before = spanward_here("explain", trace.hex()[:8], "--data", gateway.data)
    assert "think: no call\n    · not known: acme.prompt_tokens" in before.stdout
    assert "`conventions` in the policy" in before.stderr
    own = {"kinds": {"span.name": {"model": "think"}}, "fields": {"input_tokens": "acme.prompt_tokens"}}
    (policy := tmp_path / "own.yaml").write_text(json.dumps({"conventions": [own]}))
    after = spanward_here("explain", trace.hex(), "--data", gateway.data, "--policy", policy)
    assert "think: a model call, by span.name; 70 tokens in" in after.stdout
    assert not after.stderr


def test_log_events_of_no_trace_trip_their_prompts_budget(serve):
    gateway = serve()
    for prompt, tokens in (("one", 30_000), ("two", 30_001), ("two", 30_002)):
        gateway.send(logs(b"", "claude_code.api_request", {"prompt.id": prompt, "input_tokens": tokens}))
    assert gateway.metric("trips_total", rule="tokens", mode="enforce") == 1
