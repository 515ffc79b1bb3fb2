"""The program in which a handler runs. It uses the standard library alone, and Planpin never imports it.

It reads an order on standard input and writes a report on standard output: `result` or `error`; `writes`, the status
of each request that could change something (null if it has none); and of the last request of any kind, `last_status`,
`retry_after` (the header) and `last_wrote`. `last_answer` is the start of the body that the last write got, if a
helper sent it. If the handler stopped at a 202 with a Location, `job` has the last `status` and `body` read there.
"""

import fcntl
import fnmatch
import hashlib
import http.client
import json
import os
import re
import signal
import sys
import tempfile
import time
import types
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_MOST_BYTES = 100_000
_TO_REPORT_S = 1
_OTHER_WAYS_OUT = ("socket.connect", "socket.sendto", "subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")


class Watch:
    """Records every request, even one that bypasses the helpers. It guards against mistakes, not malice."""

    def __init__(self, hosts: list[str] | None) -> None:
        self.hosts, self.harmless = hosts, False
        self.writes: list[int | None] = []
        self.last_status: int | str | None = None
        self.retry_after = ""
        self.last_answer = ""
        self.last_wrote = False
        self.last_request: tuple[str, Json] = ("", {})  # its address and headers, if urllib made it
        self.last_headers: Any = {}  # of its answer
        self._connecting = False
        self._awaited: dict[Any, int] = {}  # a connection, and the place of its request in `writes`
        sys.addaudithook(self._audit)
        for owner, name, wrapper in (
            (http.client.HTTPConnection, "connect", self._connect),
            (http.client.HTTPConnection, "getresponse", self._answer),
            (http.client.HTTPResponse, "begin", _skip_interim),
        ):
            setattr(owner, name, _method(wrapper, getattr(owner, name)))

    def _connect(self, connect: Callable[[Any], None], connection: Any) -> None:
        host, self.last_wrote = connection.host.lower(), False
        self._awaited.pop(connection, None)  # a request that it never had an answer to stays in doubt
        if self.hosts is not None and not any(fnmatch.fnmatchcase(host, allowed) for allowed in self.hosts):
            self.last_status = None
            raise RuntimeError(f"{host} is neither among the manifest's hosts nor the connection's")
        self.last_status, self._connecting = "unreached", True
        try:
            connect(connection)
        finally:
            self._connecting = False

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "http.client.send":
            self.last_status, connection = "lost", args[0]
            self.last_wrote = connection._method not in ("GET", "HEAD") and not self.harmless
            if self.last_wrote and connection not in self._awaited:
                self._awaited[connection] = len(self.writes)
                self.writes.append(None)
                self.last_answer = ""
        elif event == "urllib.Request":
            self.last_request = args[0], dict(args[2])
        elif event in _OTHER_WAYS_OUT and not self._connecting:
            self.writes.append(None)

    def _answer(self, getresponse: Callable[[Any], Any], connection: Any) -> Any:
        place = self._awaited.pop(connection, None)
        response = getresponse(connection)
        if place is not None:
            self.writes[place] = response.status
        self.last_status, self.retry_after = response.status, response.getheader("Retry-After", "")
        self.last_headers = response.headers
        return response

    def read(self, body: bytes) -> bytes:
        if self.last_wrote:
            self.last_answer = body[:_MOST_BYTES].decode(errors="replace")
        return body


def _skip_interim(begin: Callable[[Any], None], response: Any) -> None:
    begin(response)
    while response.status < 200:
        response.headers = None
        begin(response)


def _method(wrapper: Callable[[Any, Any], Any], original: Any) -> Callable[[Any], Any]:
    return lambda connection: wrapper(original, connection)


class _SameOrigin(urllib.request.HTTPRedirectHandler):
    """Restricts redirects. urllib would take the credential to any host, and turn a POST into a GET that succeeds."""

    def redirect_request(self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Any:
        if _same_origin(newurl, req.full_url) and req.get_method() in ("GET", "HEAD"):
            return super().redirect_request(req, fp, code, msg, headers, newurl)
        return None


class Helpers:
    def __init__(self, order: Json, watch: Watch) -> None:
        self._order, self._watch = order, watch
        self.tokens: list[str] = []

    def table(self) -> Json:
        named = (
            self.vault_get,
            self.oauth_refresh,
            self.http_post_form,
            self.airlock_payload_hash,
            self.jload,
            self.jsave,
        )
        table: Json = {helper.__name__: helper for helper in named}
        table |= {f"http_{verb}_json": partial(self._json, verb.upper()) for verb in ("post", "put", "patch")}
        table |= {f"http_{verb}_json": partial(self._request, verb.upper(), None) for verb in ("get", "delete")}
        return table | {"WS": self._order["folder"]}

    def vault_get(self, provider: str) -> Any:
        """Return only the credential of the connection that this call runs on."""
        names = {_plain(name) for name in self._order["vault_names"]}
        return self._order["credential"] if _plain(provider) in names else None

    def oauth_refresh(self, provider: str) -> Json:
        credential = self.vault_get(provider)
        if not isinstance(credential, dict) or not {"refresh_token", "token_url"} <= credential.keys():
            raise RuntimeError("the connection's secret must be a JSON object with refresh_token and token_url")
        form = {
            name: credential[name] for name in ("refresh_token", "client_id", "client_secret") if name in credential
        }
        granted = self._refreshed(credential["token_url"], form)
        self.tokens.append(granted["access_token"])
        address = granted.get("instance_url") or credential.get("instance_url") or credential["base_url"]
        if self._watch.hosts is not None:
            self._watch.hosts.append(_host_of(address))
        return {"access_token": granted["access_token"], "instance_url": address}

    def _refreshed(self, url: str, form: Json) -> Any:
        """Get an access token, and keep any new refresh token. Calls take turns, as the old one then stops working."""
        kept = f".refresh-{hashlib.sha256(json.dumps([url, form]).encode()).hexdigest()}"
        with Path(self._order["folder"], f"{kept}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            token, self._watch.harmless = self.jload(kept, form["refresh_token"]), True
            self.tokens.append(token)
            try:
                asked = form | {"refresh_token": token, "grant_type": "refresh_token"}
                granted = json.loads(self.http_post_form(url, asked)[1])
            finally:
                self._watch.harmless = False
            if (granted.get("refresh_token") or token) != token:
                self.jsave(kept, granted["refresh_token"])
        return granted

    def follow(self) -> Json | None:
        """Read the Location of a 202 that the handler left, with its request's headers, while time allows."""
        how, watch, (url, headers) = self._order["follow"], self._watch, self._watch.last_request
        named = how and watch.last_status == 202 and next(filter(None, map(watch.last_headers.get, how["headers"])), "")
        if not named or not _same_origin(location := urllib.parse.urljoin(url, named), url):
            return None
        status, body, wait_s = 0, "", 0.05
        while (left_s := signal.getitimer(signal.ITIMER_REAL)[0] - _TO_REPORT_S) > 0:
            with suppress(RuntimeError):
                status, read = self._request("GET", None, location, left_s, headers)
                body = read[:_MOST_BYTES].decode(errors="replace")
                if status != 202 and not re.search(how["waiting"], body):
                    break
            time.sleep(max(min(wait_s, signal.getitimer(signal.ITIMER_REAL)[0] - _TO_REPORT_S), 0))
            wait_s = min(wait_s * 2, 2)
        return {"status": status, "body": body}

    def _request(self, method: str, data: bytes | None, url: str, timeout: Any = 30, headers: Any = None) -> Any:
        if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
            raise RuntimeError("a URL must start with http:// or https://")
        request = urllib.request.Request(url, data, {"Accept": "application/json"} | (headers or {}), method=method)
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return response.status, self._watch.read(response.read())
        except urllib.error.HTTPError as error:
            said = self._watch.read(error.read(_MOST_BYTES)).decode(errors="replace")
            raise RuntimeError(f"HTTP {error.code}: {said}") from None
        except (OSError, http.client.HTTPException) as error:
            raise RuntimeError(f"network error: {error}") from None

    def _json(self, method: str, url: str, body: Any, timeout: Any = 30, headers: Any = None) -> Any:
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self._request(method, json.dumps(body).encode(), url, timeout, headers)

    def http_post_form(self, url: str, form: Any, timeout: Any = 30, headers: Any = None) -> Any:
        return self._request("POST", urllib.parse.urlencode(form, doseq=True).encode(), url, timeout, headers)

    def airlock_payload_hash(self, command_id: str, inputs: Any) -> str:
        """Hash a command's inputs. The running command's hash has the effect's key, so that equal effects differ."""
        key = self._order["key"] if _plain(command_id) == _plain(self._order["command"]) else ""
        return hashlib.sha256(json.dumps([command_id, inputs, key], sort_keys=True, default=str).encode()).hexdigest()

    def jload(self, path: str, default: Any = None) -> Any:
        try:
            return json.loads(Path(self._order["folder"], path).read_bytes())
        except FileNotFoundError:
            return default

    def jsave(self, path: str, value: Any) -> None:
        target, text = Path(self._order["folder"], path), json.dumps(value)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=target.parent, delete=False) as draft:
            draft.write(text)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, target)


def _plain(name: str) -> str:
    return re.sub(r"[.-]", "_", str(name))


def _same_origin(one: str, other: str) -> bool:
    return urllib.parse.urlsplit(one)[:2] == urllib.parse.urlsplit(other)[:2]


def _host_of(address: str) -> str:
    with suppress(ValueError):
        return urllib.parse.urlsplit(address if "//" in address else f"//{address}").hostname or ""
    return ""


def _call(order: Json, helpers: Helpers) -> Any:
    handler = sys.modules["handler"] = types.ModuleType("handler")
    vars(handler).update(__rc_helpers__=helpers.table(), __file__=str(Path(order["folder"], "handlers", "handler.py")))
    exec(compile(order["source"], "handler.py", "exec"), vars(handler))
    name = _plain(order["command"])
    function = vars(handler).get(f"_h_{name}") or vars(handler).get(name)
    if not callable(function):
        raise RuntimeError(f"the handler has no function {name} or _h_{name}")
    returned = function(order["inputs"], order["stamp"])
    if isinstance(returned, tuple) and len(returned) == 2 and returned[0] is None and returned[1]:
        raise RuntimeError(f"it returned no result, and {returned[1]}")
    return returned[0] if isinstance(returned, tuple) and returned else returned


def main() -> None:
    order = json.load(sys.stdin)
    signal.setitimer(signal.ITIMER_REAL, order["timeout_s"])  # it must not outlive its time, even if its worker dies
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a handler prints must not pass for its report
    credential, hosts = order["credential"], order["hosts"]
    if hosts is not None:
        addresses = (
            [str(value) for value in credential.values()] if isinstance(credential, dict) else [credential or ""]
        )
        hosts = [_host_of(host) for host in hosts + [address for address in addresses if address.startswith("http")]]
    watch = Watch(hosts)
    helpers = Helpers(order, watch)
    urllib.request.install_opener(urllib.request.build_opener(_SameOrigin, urllib.request.ProxyHandler({})))
    try:
        report = json.loads(json.dumps({"result": _call(order, helpers)}, default=str))
    except BaseException as error:
        report = {"error": f"{type(error).__name__}: {error}"}
    seen = {name: getattr(watch, name) for name in ("writes", "last_status", "retry_after", "last_wrote")}
    report["last_answer"] = watch.last_answer
    outcome = json.dumps(report | {"job": None if "error" in report else helpers.follow()})
    for token in helpers.tokens:
        outcome = outcome.replace(json.dumps(token)[1:-1], "[secret]") if len(token) > 5 else outcome
    json.dump(json.loads(outcome) | seen, output)
    output.flush()
    os._exit(0)  # threads that the handler left running end here


if __name__ == "__main__":
    main()
