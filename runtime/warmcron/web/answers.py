"""The page that an alert links to. Its secret opens one approval request, and nothing else."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from warmcron.delivery.links import ANSWER_PATH
from warmcron.runs.tools import waits
from warmcron.store.records import Wait
from warmcron.store.states import Via, WaitState
from warmcron.store.transaction import Tx
from warmcron.views.approvals import approval
from warmcron.web import inputs
from warmcron.web.guard import is_same
from warmcron.web.responses import Responses
from warmcron.web.site import Site

_ANSWERS = {"approve": WaitState.APPROVED, "deny": WaitState.DENIED}


class Answers:
    def __init__(self, site: Site, responses: Responses) -> None:
        self._site, self._page = site, responses.page

    def routes(self) -> list[Route]:
        return [Route(f"{ANSWER_PATH}{{name}}", self._visit, methods=["GET", "POST"])]

    async def _visit(self, request: Request) -> Response:
        name, key = inputs.name(request), request.query_params.get("key", "")

        def opened(tx: Tx) -> Wait | None:
            wait = tx.find(Wait, name)
            return wait if wait and wait.secret and is_same(key, wait.secret) else None

        # Anyone may ask, so nothing is written before the secret has been seen.
        shown = await self._site.read(lambda tx: (wait := opened(tx)) and approval(tx, wait))
        if shown is None:
            return await self._page("answer", 404, shown=None)
        if shown.expires_at <= self._site.store.clock.now():
            return await self._page("answer", 410, shown=None)
        if request.method != "POST":
            return await self._page("answer", shown=shown, too_late=False)

        fields = await inputs.form(request)
        if not (state := _ANSWERS.get(fields.get("answer", ""))):
            raise HTTPException(400, 'The form must give "answer" as approve or deny.')
        why = fields.get("text", "").replace("\r\n", "\n") if state is WaitState.DENIED else ""

        def answer(tx: Tx) -> Wait:
            wait = tx.get(Wait, name)
            is_open = waits.state_at(wait, tx.now) is WaitState.OPEN
            return waits.answer(tx, wait, state, why, Via.LINK) if is_open else wait

        shown = await self._site.write(lambda tx: approval(tx, answer(tx)))
        if shown.state is not state:
            return await self._page("answer", 409, shown=shown, too_late=True)
        return RedirectResponse(f"{ANSWER_PATH}{name}?key={key}", 303)  # so that a reload sends nothing
