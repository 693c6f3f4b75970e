"""A message as each kind of webhook takes it. The chat forms are made from the JSON one."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from spanward_collector.exporters.webhook.advice import advice_for
from spanward_collector.exporters.webhook.grouping import Message
from spanward_collector.exporters.webhook.settings import AlertSettings

Json = dict[str, Any]

# Text from a trace goes only where no markup is read. These are what a client may act on even there.
_LOOKALIKES = str.maketrans("<>@{}", "\u2039\u203a\uff20\uff5b\uff5d")
_START_OF_LINK = re.compile(r":(?=//)|(?<=www)\.", re.IGNORECASE)
_TEAMS_COLOURS = {"low": "Default", "medium": "Warning", "high": "Attention"}


def payload(message: Message, settings: AlertSettings) -> Json:
    group = message[0].group
    advice = advice_for(group)
    return {
        "type": group.kind,
        "timestamp": _iso(message[0].at),
        "data": {
            "name": group.name,
            "severity": group.severity,
            "service": group.service,
            "title": advice.title,
            "advice": advice.sentence,
            "advice_url": f"{settings.docs_url or settings.console_url + '/docs'}/{advice.page}",
            "count": sum(alert.count for alert in message),
            "alerts": [
                {
                    "trace_id": alert.trace_id.hex(),
                    "url": f"{settings.console_url}/runs/{alert.trace_id.hex()}",
                    "timestamp": _iso(alert.at),
                    "message": alert.message,
                }
                for alert in message
                if alert.trace_id
            ],
        },
    }


def _slack(event: Json) -> Json:
    def plain(text: str) -> Json:
        return {"type": "plain_text", "text": _defanged(text), "emoji": False}

    def link(url: str, label: str) -> Json:
        return {"type": "mrkdwn", "text": f"<{url.replace('&', '&amp;')}|{label}>", "verbatim": True}

    data = event["data"]
    blocks: list[Json] = [
        {"type": "header", "text": plain(data["title"])},
        {"type": "section", "text": plain(_summary_line(event))},
    ]
    for alert in data["alerts"]:
        elements = [link(alert["url"], alert["trace_id"]), plain(alert["message"] or "-")]
        blocks.append({"type": "context", "elements": elements})
    blocks += [
        {"type": "section", "text": plain(data["advice"])},
        {"type": "section", "text": link(data["advice_url"], "What to do")},
    ]
    return {"text": data["title"], "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def _teams(event: Json) -> Json:
    def run(text: str, **manner: Any) -> Json:
        return {"type": "TextRun", "text": _defanged(text), **manner}

    data = event["data"]
    lines = [
        [run(data["title"], size="Medium", weight="Bolder", color=_TEAMS_COLOURS[data["severity"]])],
        [run(_summary_line(event))],
        *(
            [
                run(one["trace_id"], selectAction={"type": "Action.OpenUrl", "url": one["url"]}),
                run(f" {one['message']}"),
            ]
            for one in data["alerts"]
        ),
        [run(data["advice"])],
    ]
    card = {
        "type": "AdaptiveCard",
        "version": "1.4",
        # Unlike a TextBlock or a FactSet, a RichTextBlock reads no Markdown.
        "body": [{"type": "RichTextBlock", "inlines": line} for line in lines],
        "actions": [{"type": "Action.OpenUrl", "title": "What to do", "url": data["advice_url"]}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


FORMS: dict[str, Callable[[Json], Json]] = {"json": lambda event: event, "slack": _slack, "teams": _teams}


def _summary_line(event: Json) -> str:
    data = event["data"]
    count, listed = data["count"], len(data["alerts"])
    times = f"{count:,} times since" if count > 1 else "at"
    unlisted = f" The first {listed} are listed." if 0 < listed < count else ""
    return f"{data['severity'].capitalize()} severity, in {data['service']}, {times} {event['timestamp']}.{unlisted}"


def _defanged(text: str) -> str:
    return _START_OF_LINK.sub(r"[\g<0>]", text.translate(_LOOKALIKES))


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
