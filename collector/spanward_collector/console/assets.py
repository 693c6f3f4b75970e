"""The front end's files. Their address holds a hash of them all, so a browser fetches each once for a release."""

import hashlib
from functools import cached_property
from pathlib import Path

from aiohttp import web

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Assets:
    @cached_property
    def folder(self) -> str:
        """Where they are served, below the console's root."""
        return f"static/{hashlib.sha256(b''.join(self._files.values())).hexdigest()[:12]}"

    def page(self, path: str) -> str:
        """The frame of every view. Its links are relative, so that a proxy can serve the console under a path."""
        root = "../" * (path.count("/") - 1) or "./"
        static = root + self.folder
        # Naming every module spares the browser a round trip for each level of imports.
        modules = (f'<link rel="modulepreload" href="{static}/{name}">' for name in self._files if name.endswith(".js"))
        return self._files["index.html"].decode().format(root=root, static=static, modules="".join(modules))

    async def serve(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if name not in self._files or not (content_type := _TYPES.get(Path(name).suffix)):
            raise web.HTTPNotFound
        headers = {"Cache-Control": "max-age=31536000, immutable"}
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8", headers=headers)

    async def icon(self, _: web.Request) -> web.Response:
        """A browser asks for it where a page names none, as the API's answers do not."""
        return web.Response(body=self._files["icon.svg"], content_type=_TYPES[".svg"])

    @cached_property
    def _files(self) -> dict[str, bytes]:
        return {file.relative_to(_STATIC).as_posix(): file.read_bytes() for file in sorted(_STATIC.rglob("*.*"))}
