"""A program's side of the gateway, through the WSGI application in this process or over a real socket."""

import io
import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import unquote, urlencode

from console.gateway.wsgi import may_run, with_gateway
from console.process import server
from engine import api
from engine.actions.bodies import value_at
from engine.models import Run
from tests.support.engine import wait_for
from tests.support.flows import flow

HOOKS = {"connection": "crm", "method": "POST", "path": "/hook", "count": 3}


def program(*allow, **more):
    return flow({"id": "script", "type": "program"} | ({"allow": list(allow)} if allow else {}) | more)


def charges(count, cents):
    return {"action": "stripe.charge_create", "count": count, "spend": {"USD": cents}}


def charge_form(customer, cents=5000, **more):
    fields = {"amount": cents, "currency": "usd", "customer": customer, "payment_method": "pm_card_visa"}
    return fields | {"confirm": "true"} | more


class Started:
    """One start of a run's program. Each has a gateway of its own, as if it were another web process."""

    def __init__(self, run, key=None, threads=0):
        wait_for(lambda: api.waiting_program(run))
        self.run, self.key = run, key or api.start_program(run.id, by="author")
        self.gateway = api.Gateway(threads, may_run)

    def open(self, method, target, body=b"", **headers):
        """Returns the answer with its body unread."""
        environ = {"REQUEST_METHOD": method, "REQUEST_URI": f"/gateway{target}", "CONTENT_LENGTH": str(len(body))}
        environ |= {"PATH_INFO": unquote(f"/gateway{target}"), "wsgi.input": io.BytesIO(body)}
        for name, value in ({"authorization": f"Bearer {self.key}"} | headers).items():
            environ["CONTENT_TYPE" if name == "content_type" else f"HTTP_{name.upper()}"] = value
        answer = SimpleNamespace()

        def start_response(status, headers):
            answer.status, answer.headers = int(status[:3]), {name.lower(): value for name, value in headers}
            answer.outcome = answer.headers["planpin-outcome"]

        answer.pieces = with_gateway(None, self.gateway)(environ, start_response)
        return answer

    def call(self, *request, **headers):
        answer = self.open(*request, **headers)
        answer.body = b"".join(answer.pieces)
        answer.json = json.loads(answer.body) if answer.body[:1] == b"{" else None
        answer.code = str(value_at(answer.json, "error.code") or "").removeprefix("planpin_")
        return answer

    def post(self, target, body, **headers):
        return self.call("POST", target, json.dumps(body).encode(), **{"content_type": "application/json"} | headers)

    def form(self, target, fields, **headers):
        body = (fields if isinstance(fields, str) else urlencode(fields)).encode()
        return self.call("POST", target, body, **{"content_type": "application/x-www-form-urlencoded"} | headers)

    def charge(self, customer, cents=5000, key=None, **more):
        headers = {"idempotency_key": key} if key else {}
        return self.form("/stripe/v1/payment_intents", charge_form(customer, cents, **more), **headers)

    def finish(self, **body):
        return api.finish_program(self.run.id, by="author", **body)


def fresh(run):
    return Run.objects.get(pk=run.pk)


@contextmanager
def serving(settings):
    """The real web server, in threads of this process. Yields its address."""
    listener, gateway = server.listen("127.0.0.1", 0), api.Gateway(1, may_run)
    settings.PLANPIN_URL = f"http://127.0.0.1:{listener.getsockname()[1]}"
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    web = server.create(listener, gateway)
    thread = threading.Thread(target=web.run, daemon=True)
    thread.start()
    try:
        yield settings.PLANPIN_URL
    finally:
        web.task_dispatcher.shutdown(timeout=5)
        web.trigger.pull_trigger(lambda: web.asyncore.close_all(web._map))
        thread.join(5)
        gateway.close()
