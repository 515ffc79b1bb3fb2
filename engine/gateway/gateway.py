"""Take a program's request from its key to its answer."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from django.db import Error as DatabaseError

from engine.actions.addresses import join_path
from engine.actions.answers import Stop, retry_after_s
from engine.actions.incoming import Incoming, Routed
from engine.actions.mcp.tool import ToolAction
from engine.actions.openai import Chat
from engine.actions.protocol import BadArgument, Endpoint, Failed, Redefined, Succeeded, Unknown, Unreached
from engine.actions.protocol import Call as ActionCall
from engine.actions.replies import catching_replies, json_reply, with_links_through, without_secret
from engine.actions.requests import Request, send_once
from engine.actions.secrets import hide
from engine.actions.transport import Reply, deadline_of
from engine.core.data import Json
from engine.core.errors import BrokenSeal, Invalid
from engine.gateway import chat
from engine.gateway.admission import admit
from engine.gateway.answers import Answer, Answered, bad_key, error, in_doubt, refusal
from engine.gateway.calls import Call, Ticket
from engine.gateway.database import Database
from engine.gateway.headers import idempotency_key
from engine.gateway.matching import MADE_UP_ID
from engine.gateway.mcp import McpEdge
from engine.gateway.rate_limit import Slots, Wait
from engine.gateway.reads import Read, begin_reads, end_reads
from engine.gateway.recording import Returned, follow, record
from engine.gateway.routing import Router, Wanted
from engine.gateway.session import MayRun, Session, Stale
from engine.models import ProgramCall
from engine.planning.plan import Item
from engine.store.program_keys import KEY
from engine.worker.dispatch.senders import Dispatch, Senders
from engine.worker.lease import lease_length

T = TypeVar("T")

PATIENCE_S = 25  # for a turn, or for a worker to settle doubt. Common clients give up after 30 seconds or more
_SESSIONS = 256


class Gateway:
    """One for each web process. A request's own thread makes the outside call, and never touches the database.

    `threads` do that for all requests, so that slow calls hold no database connection. With 0, the caller's does.
    """

    def __init__(self, threads: int, may_run: MayRun) -> None:
        self._may_run = may_run
        self._database = Database(threads)
        self._sessions: dict[str, Session] = {}
        self._attended: set[tuple[int, int]] = set()
        self._slots, self._reading = Slots(), threading.Lock()

    def answer(self, key: str, name: str, request: Incoming, url: str) -> Answer:
        """Answer a request to the connection `name`. `url` is the gateway's own address."""

        def handle(session: Session) -> Answer:
            router = Router(session, name)
            answer, base_url = self._route(session, router, request), router.endpoint.base_url
            asked = join_path(base_url, request.clean_path)
            return replace(answer, headers=with_links_through(f"{url}/{name}", base_url, asked, answer.headers))

        return self.serve(key, handle)

    def serve(self, key: str, handle: Callable[[Session], Answer]) -> Answer:
        """Run a protocol's handler under the key's session, again if the run changes before anything is sent."""
        try:
            while True:
                with suppress(Stale):
                    return handle(self._session(key))
        except Answered as early:
            return early.answer
        except (BadArgument, Invalid) as mistake:
            return refusal("not_understood", f"{str(mistake).removesuffix('.')}.").answer
        except BrokenSeal as broken:
            return refusal("broken_seal", f"The seal is broken: {broken}.").answer
        except DatabaseError:
            return error("unknown", 503, "database", "The database does not answer, so the call may be in doubt.")

    def refusal_of(self, key: str) -> Answer | None:
        """Check a key alone, so that an unknown caller's large body need not be read."""
        with suppress(DatabaseError, BrokenSeal):  # `answer` words these
            try:
                self._session(key)
            except Answered as refused:
                return refused.answer
        return None

    def close(self) -> None:
        self._database.close()

    def _session(self, key: str) -> Session:
        if (found := KEY.fullmatch(key)) is None:
            raise bad_key()

        def read() -> Session:
            with self._reading:  # calls that come together get one session, and so can share a batch
                if (session := self._sessions.get(key)) is None or session is known or not session.is_fresh:
                    if len(self._sessions) >= _SESSIONS:
                        self._sessions.clear()
                    session = self._sessions[key] = Session(uuid.UUID(found[1]), key, self._may_run)
                return session

        known = self._sessions.get(key)
        return known if known and known.is_fresh and not known.claim_renewal() else self._database.run(read)

    def _route(self, session: Session, router: Router, request: Incoming) -> Answer:
        if session.setup.catalog.has_tools(router.endpoint.provider):
            read = partial(self._read_by_tool, session, router.endpoint)
            return McpEdge(session, router, read, partial(self.write, session)).answer(request)
        actions, endpoint = router.actions_at(request), router.endpoint
        if actions and not actions[0].writes and request.method == "POST":
            return self._read_by_action(session, router, request, actions[0])
        if request.method in ("GET", "HEAD") and not (actions and actions[0].writes):
            request.check_read()
            target = request.clean_path + (f"?{request.query}" if request.query else "")
            return self._get(session, endpoint, request.method, target, router.headers_of_read(request))
        if request.method == "HEAD":
            raise router.not_allowed("HEAD at the address of a write")
        if (endpoint.provider, request.method, request.segments) == (Chat.provider, "POST", chat.ROUTE):
            return self._ask_model(session, router, request)
        step_id, action, args = router.recognise(request, actions, partial(self._object_at, session, endpoint))
        wanted = Wanted(step_id, action, endpoint, router.priced(action, args), idempotency_key(request.headers))
        return self.write(session, wanted)

    def read(
        self,
        session: Session,
        endpoint: Endpoint,
        make: Callable[[], Reply],
        requests: int = 1,
        *,
        prices: bool = False,
    ) -> Answer:
        """Make a read within the connection's rate and concurrency. Reads are always fresh, and are not recorded."""
        read, group = Read(session, endpoint, requests, prices, time.monotonic() + PATIENCE_S), (session, endpoint.name)
        not_before = self._in_turn(
            session, partial(self._database.run_batched, session.run.id, self._begin_reads, read, group)
        )
        if isinstance(not_before, Answer):
            raise Answered(not_before)
        try:
            time.sleep(max(not_before - time.time(), 0))
            reply = make()
            read.pause_s = (retry_after_s(reply) or 1) if reply.status == 429 else 0
        except Stop as stop:
            return error("refused", 502, "no_answer", str(stop))
        finally:
            self._slots.count(session, endpoint, -1)
            with suppress(DatabaseError):  # the slot lapses by itself
                self._database.run_batched(session.run.id, self._end_reads, read, group)
        return Answer.of("sent", without_secret(reply, endpoint.secret))

    def _begin_reads(self, reads: list[Read]) -> list[float | Answer | Wait]:
        return begin_reads(reads, self._slots)

    def _end_reads(self, reads: list[Read]) -> list[None]:
        return end_reads(reads, self._slots)

    def _get(
        self, session: Session, endpoint: Endpoint, method: str, target: str, headers: Json, *, prices: bool = False
    ) -> Answer:
        if session.rehearsing and (made_up := MADE_UP_ID.fullmatch(target.rpartition("/")[2])):
            listed = ProgramCall.objects.filter(step__run=session.run.id, step__position=made_up[1], index=made_up[2])
            if row := self._database.run(listed.first):
                return Answer("rehearsed", 200, {"content-type": "application/json"}, bytes(row.body))
        request = Request(method, join_path(endpoint.base_url, target), headers)
        return self.read(session, endpoint, lambda: send_once(endpoint, request, deadline_of(endpoint)), prices=prices)

    def _object_at(self, session: Session, endpoint: Endpoint, path: str) -> Json:
        """Read what an action needs in order to price a call. If that fails, the failure is the program's answer."""
        answer = self._get(session, endpoint, "GET", path, {}, prices=True)
        if answer.status != 200:
            raise Answered(answer)
        with suppress(ValueError):
            if isinstance(answer.body, bytes) and isinstance(found := json.loads(answer.body), dict):
                return found
        raise refusal("not_understood", f"The answer from {endpoint.name} that would price the call cannot be read.")

    def _read_by_action(self, session: Session, router: Router, request: Incoming, action: Routed) -> Answer:
        """Make a POST that an admin has defined as a read. The action builds it, so it holds only what is declared."""
        router.headers(request)
        action.check(args := action.arguments_of(request, partial(self._object_at, session, router.endpoint)))

        def make() -> Reply:
            with catching_replies() as replies:
                outcome = action.send(router.endpoint, ActionCall(uuid.uuid4().hex, args))
            if isinstance(outcome, Succeeded):
                return json_reply(200, outcome.result)
            if replies:
                return replies[-1]
            raise Answered(
                error("refused", 502, "no_answer", hide(getattr(outcome, "cause", ""), router.endpoint.secret))
            )

        return self.read(session, router.endpoint, make)

    def _read_by_tool(self, session: Session, endpoint: Endpoint, tool: ToolAction, args: Json) -> Answer:
        """Call a tool that an admin has made a read. Its result is passed on as it is, an error or one page too."""

        def note(found: Redefined) -> Answer:
            with session.transaction("read"):
                return session.note_redefined(endpoint.name, found)

        def make() -> Reply:
            try:
                return json_reply(200, tool.result_of(endpoint, ActionCall(uuid.uuid4().hex, args)))
            except Stop as stop:
                if isinstance(stop.outcome, Redefined):
                    raise Answered(self._database.run(partial(note, stop.outcome))) from None
                raise

        return self.read(session, endpoint, make, tool.requests(args))

    def write(self, session: Session, wanted: Wanted) -> Answer:
        """Take a priced write through the ledger. Any protocol that has worked out a `Wanted` ends here."""
        ticket = self._admit(session, wanted)
        if isinstance(ticket, Answer):
            return ticket
        try:
            if _may_leave(ticket.dispatch):
                ticket.dispatch.outcome = Senders(wanted.action, wanted.endpoint, ticket.step).run(ticket.dispatch)
        finally:
            answer = self._settle(ticket)
        return answer

    def _ask_model(self, session: Session, router: Router, request: Incoming) -> Answer:
        action = session.setup.catalog.find(Chat.id)
        if (step_id := router.step_of(action)) is None:
            raise router.not_allowed("calls of a model")
        router.headers(request)
        if request.query:
            raise BadArgument("query", "a model's call has none")
        model = chat.ModelCall(router.endpoint, request.data)
        item = Item(0, request.data, 1, None, request.data["model"])
        key = idempotency_key(request.headers)
        ticket = self._admit(session, Wanted(step_id, action, router.endpoint, item, key, model.cost, model.currency))
        if isinstance(ticket, Answer):
            return ticket
        answers: list[Answer] = []

        def relay() -> Generator[Any, None, None]:
            dispatch = ticket.dispatch
            try:
                if _may_leave(dispatch):
                    with closing(model.run()) as pieces:
                        yield from pieces
            finally:
                dispatch.outcome, dispatch.reply = dispatch.outcome or model.outcome, model.reply
                if model.cost and isinstance(dispatch.outcome, Failed):  # it may have been billed, so budgets keep it
                    dispatch.effect.cost = None
                answers.append(self._settle(ticket, 0 if isinstance(dispatch.outcome, Unreached) else model.cost))

        stream = relay()
        if head := next(stream, None):
            return Answer("sent", head.status, head.headers, stream)
        if model.reply or isinstance(ticket.dispatch.outcome, Unreached):
            return answers[0]
        return error("unknown", 502, "no_answer", "The model's answer was lost. It counts at the most it could cost.")

    def _in_turn(self, session: Session, attempt: Callable[[], T | Wait]) -> T:
        """Repeat an attempt until it need not wait. The key and the catalog may change meanwhile, as the run may."""
        while True:
            if not session.is_fresh and self._session(session.program_key).drift != session.drift:
                raise Stale
            if not isinstance(found := attempt(), Wait):
                return found
            self._slots.sleep(found.seconds)

    def _admit(self, session: Session, wanted: Wanted) -> Ticket | Answer:
        call = Call(session, wanted, PATIENCE_S)
        attempt = partial(
            self._database.run_batched, session.run.id, self._admit_all, call, call.group, claims=call.claims
        )
        return self._in_turn(session, attempt)

    def _admit_all(self, calls: list[Call]) -> list[Ticket | Answer | Wait]:
        results = admit(calls, self._slots, self._attended)
        for ticket in results:  # before the run's next batch
            if isinstance(ticket, Ticket):
                self._slots.count(ticket.call.session, ticket.call.wanted.endpoint, 1)
                self._attended.add((ticket.step.id, ticket.dispatch.effect.index))
        return results

    def _record_all(self, returned: list[Returned]) -> list[Answer | Wait]:
        return record(returned, self._slots)

    def _settle(self, ticket: Ticket, cost: int | None = None) -> Answer:
        """Record a call's first try, and wait a while for a worker to settle any doubt."""
        call, dispatch, give_up_at = ticket.call, ticket.dispatch, time.monotonic() + PATIENCE_S
        dispatch.outcome = dispatch.outcome or Unknown("The gateway was interrupted.")
        self._slots.count(call.session, call.wanted.endpoint, -1)
        try:
            back, patience_s = Returned(ticket, cost), lease_length().total_seconds()
            found = self._database.run_batched(
                call.session.run.id, self._record_all, back, call.group, patience_s=patience_s
            )
            while isinstance(found, Wait) and time.monotonic() < give_up_at:
                time.sleep(found.seconds)
                found = self._database.run(partial(follow, call, dispatch.effect.index))
        finally:
            self._attended.discard((ticket.step.id, dispatch.effect.index))
        return in_doubt(getattr(dispatch.outcome, "cause", "")) if isinstance(found, Wait) else found


def _may_leave(dispatch: Dispatch) -> bool:
    """Wait for the call's turn. After its time to send, a worker may have taken it for lost, so it must stay."""
    time.sleep(max(dispatch.not_before - time.time(), 0))
    dispatch.started_at = time.time()
    if dispatch.started_at >= dispatch.send_by or time.monotonic() >= dispatch.send_by_monotonic:
        dispatch.outcome = Unreached("The gateway was too slow to send it.")
    return dispatch.outcome is None
