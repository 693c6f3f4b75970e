"""A scripted provider for `bench.proxy`, quick enough not to be what is measured. Usage: PORT

It asks for one more tool at once. A request for the model `slow` gets a token every 200 ms for twenty seconds.
"""

import asyncio
import secrets
import sys

import orjson
from aiohttp import web

from tests.support.provider import CHAT, looking_up, reply_of

SLOW_TOKENS = 100


async def complete(request: web.Request) -> web.StreamResponse:
    asked = orjson.loads(await request.read())
    turn = looking_up(len(asked["messages"]))
    pieces = reply_of(CHAT, asked, turn, lambda prefix: f"{prefix}_{secrets.token_hex(12)}")
    if not asked.get("stream"):
        return web.Response(body=pieces[0], content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    token = pieces[0].replace(b'"role": "assistant"', b'"content": "word "')
    await response.write(token)
    await asyncio.sleep(0.02)
    for number in range(SLOW_TOKENS if asked["model"] == "slow" else 0):
        await response.write(token.replace(b"word", b"word %d" % number))
        await asyncio.sleep(0.2)
    await response.write(b"".join(pieces))
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post(CHAT, complete)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=1024, access_log=None, print=None)
