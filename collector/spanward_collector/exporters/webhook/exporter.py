"""Posts a message to a webhook, signed as the Standard Webhooks specification says."""

import base64
import hashlib
import hmac
import re
import time
from collections.abc import Sequence

import aiohttp
import orjson
from yarl import URL

from spanward_collector.exporters.attempt import export
from spanward_collector.exporters.base import Accepted, Outcome, Rejected, Retry
from spanward_collector.exporters.webhook.alert import Alert, Group, Kind
from spanward_collector.exporters.webhook.forms import FORMS, payload
from spanward_collector.exporters.webhook.grouping import as_chunks, entries_in
from spanward_collector.exporters.webhook.settings import WebhookDestination, signing_key
from spanward_collector.net.http import new_session, post
from spanward_processors.export.chunks import Chunk
from spanward_processors.otlp.signals import Signal

_ERROR_CODE = re.compile(r"[a-z]+(_[a-z]+){1,7}")


class WebhookExporter:
    """The URL is a secret. Libraries' errors and servers' replies quote it, so neither is passed on."""

    def __init__(self, destination: WebhookDestination) -> None:
        self._destination = destination
        webhook = destination.webhook
        self._keys = [signing_key(secret) for secret in webhook.secret]
        self._url = URL(webhook.url.get_secret_value(), encoded=True)  # Teams signs its URL, so it must stay as it is
        self._session = new_session(webhook.tls, {"content-type": "application/json"})

    async def export(self, signal: Signal, chunks: Sequence[Chunk]) -> Outcome:
        form = FORMS[self._destination.webhook.format]
        message = [entry for entry in entries_in(chunks) if isinstance(entry, Alert)]
        body = orjson.dumps(form(payload(message, self._destination.alerts)))
        try:
            reply = await post(self._session, self._url, body, self._headers(chunks, body))
        except (aiohttp.ClientError, OSError) as error:
            return Retry(type(error).__name__)
        if reply.status // 100 == 2:
            return Accepted()
        said, why = reply.body.decode(errors="replace").strip(), f"HTTP {reply.status}"
        if _ERROR_CODE.fullmatch(said) and said not in str(self._url):  # such as Slack's channel_is_archived
            why += f": {said}"
        return Retry(why, reply.retry_after) if reply.status in (408, 429) or reply.status >= 500 else Rejected(why)

    async def close(self) -> None:
        await self._session.close()

    def _headers(self, chunks: Sequence[Chunk], body: bytes) -> dict[str, str]:
        alerts = b"".join(chunk.data for chunk in chunks)
        message_id = "msg_" + hashlib.sha256(self._destination.name.encode() + alerts).hexdigest()[:32]
        timestamp = str(int(time.time()))
        signed = f"{message_id}.{timestamp}.".encode() + body
        signatures = " ".join(
            f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in self._keys
        )
        headers = {"webhook-id": message_id, "webhook-timestamp": timestamp}
        return headers | ({"webhook-signature": signatures} if signatures else {})


async def post_test_alert(destination: WebhookDestination) -> Outcome:
    """One attempt, which needs no gateway."""
    exporter = WebhookExporter(destination)
    try:
        alert = Alert(Group(Kind.TEST, "test", "low", "spanward"), time.time())
        return await export(exporter, as_chunks([alert]), destination.batch_limit().timeout)
    finally:
        await exporter.close()
