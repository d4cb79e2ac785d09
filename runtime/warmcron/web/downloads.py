"""Serves a result's files so that a browser saves them and never shows or runs one."""

from collections.abc import AsyncIterator
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from warmcron.config.problems import quoted
from warmcron.store import result_files
from warmcron.views import lookup
from warmcron.web import inputs
from warmcron.web.site import Site

BYTES_SENT = "warmcron.bytes_sent"  # in a request's scope; tells a slow download from a stalled one


class Downloads:
    def __init__(self, site: Site) -> None:
        self._site = site

    def routes(self) -> list[Route]:
        return [Route("/api/occurrences/{name}/files/{file}", self._file)]

    async def _file(self, request: Request) -> Response:
        name, wanted = inputs.name(request), request.path_params["file"]
        occurrence = await self._site.read(lambda tx: lookup.occurrence(tx, name))
        file = next((each for each in occurrence.files if each.name == wanted), None)
        if file is None:
            raise lookup.NotFound(f"Occurrence {occurrence.id} has no file named {quoted(wanted)}.")

        async def content() -> AsyncIterator[bytes]:
            async for chunk in result_files.stream(self._site.read, occurrence.id, file):
                request.scope[BYTES_SENT] = request.scope.get(BYTES_SENT, 0) + len(chunk)
                yield chunk

        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}",
            "Content-Length": str(file.size),
        }
        # With its own type, a model's script or style sheet would count as one of this site's.
        return StreamingResponse(content(), headers=headers, media_type="application/octet-stream")
