import asyncio
from typing import Annotated

import typer

from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.errors import UserError
from spanward_collector.exporters.base import Accepted
from spanward_collector.exporters.webhook.settings import AlertSettings


def check(
    policy: Annotated[str, typer.Argument(metavar="FILE", help="A policy file, or a preset.")],
    send_test_alert: Annotated[
        bool, typer.Option("--send-test-alert", help="Also post a test message to each of its webhooks.")
    ] = False,
) -> None:
    """List every mistake in a policy, with its line."""
    loaded = load_policy(find_policy(policy))
    print(f"{policy} is a valid policy.")
    if send_test_alert:
        _try_webhooks(loaded.alerts)


def _try_webhooks(alerts: AlertSettings) -> None:
    from spanward_collector.exporters.webhook.exporter import post_test_alert

    if not alerts.webhooks:
        raise UserError("the policy has no alerts.webhooks to send to")
    failures = []
    for destination in alerts.destinations():
        if isinstance(outcome := asyncio.run(post_test_alert(destination)), Accepted):
            print(f"{destination.name} took the test alert.")
        else:
            failures.append(f"{destination.name} did not take the test alert ({outcome.why})")
    if failures:
        raise UserError("\n".join(failures))
