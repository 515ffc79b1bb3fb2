"""A loopback stand-in for Slack, from its documentation: three chat methods, response URLs and signed clicks."""

import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import urlencode

import pytest
from django.test import Client

from console.delivery.channels import set_target
from console.models.outbox import Channel

TOKEN, SECRET, WORKSPACE = "xoxb-1-test", "a-signing-secret-for-tests", "T1"
LONGEST = {"header": 150, "section": 3000, "button": 75}


def parts(value):
    """Every object in a message, at any depth."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from parts(child)


def words(message):
    return "\n".join(part["text"] for part in parts(message["blocks"]) if isinstance(part.get("text"), str))


def buttons(message):
    return {part["text"]["text"]: part for part in parts(message["blocks"]) if part.get("type") == "button"}


def is_valid(blocks):
    def fits(part):
        text = part["text"]["text"] if isinstance(part.get("text"), dict) else "-"
        return 0 < len(text) <= LONGEST.get(part.get("type"), 1) and len(part.get("fields", [])) <= 10

    return len(blocks) <= 50 and all(fits(part) and len(part.get("value", "")) <= 2000 for part in parts(blocks))


class Slack:
    """`messages` are the channels' and `private` the ephemeral ones. `before` runs ahead of each call's answer."""

    def __init__(self, url):
        self.url, self.messages, self.private, self.error = url, [], [], None
        self.before, self._clock = lambda: None, count(1)

    def answer(self, path, authorization, body):
        self.before()
        if path.startswith("/actions/") and body["replace_original"]:
            self.private[int(path.rpartition("/")[2])].update(body)
            return {"ok": True}
        error = self.error or (authorization != f"Bearer {TOKEN}" and "invalid_auth")
        if error := error or (not is_valid(body["blocks"]) and "invalid_blocks"):
            return {"ok": False, "error": error}
        if path == "/api/chat.update":
            found = [each for each in self.messages if (each["channel"], each["ts"]) == (body["channel"], body["ts"])]
            if not found:
                return {"ok": False, "error": "message_not_found"}
            found[0].update(body)
        else:
            body["ts"] = f"1700000000.{next(self._clock):06}"
            {"/api/chat.postMessage": self.messages, "/api/chat.postEphemeral": self.private}[path].append(body)
        return {"ok": True, "channel": body["channel"], "ts": body["ts"]}

    def add_channel(self, conversation="C100", **fields):
        channel = Channel(name=conversation, kind="slack", **fields)
        set_target(channel, f"slack://{TOKEN}/{conversation}", SECRET)
        channel.save()
        return channel

    def click(self, member, message, label, typed=None, *, secret=SECRET, age=0, **changes):
        """The signed request for a press of the button whose label starts so."""
        pressed = next(button for text, button in buttons(message).items() if text.startswith(label))
        inputs = [block for block in message["blocks"] if block["type"] == "input"]
        said = {"type": "plain_text_input", "value": typed}
        payload = {
            "type": "block_actions",
            "user": {"id": member, "username": member.lower(), "team_id": WORKSPACE},
            "container": {"type": "message", "channel_id": message["channel"], "message_ts": message["ts"]},
            "state": {"values": {block["block_id"]: {block["element"]["action_id"]: said} for block in inputs}},
            "response_url": f"{self.url}/actions/{self.private.index(message) if message in self.private else 'none'}",
            "actions": [pressed | {"action_ts": str(next(self._clock))}],
        }
        body, at = urlencode({"payload": json.dumps(payload | changes)}), str(int(time.time()) - age)
        signature = hmac.new(secret.encode(), f"v0:{at}:{body}".encode(), hashlib.sha256).hexdigest()
        return body, {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": f"v0={signature}"}

    def deliver(self, body, headers):
        client = Client(enforce_csrf_checks=True)
        return client.post("/slack/", body, "application/x-www-form-urlencoded", headers=headers).status_code

    def press(self, member, message, label, typed=None):
        """Returns the private message that the member sees afterwards."""
        assert self.deliver(*self.click(member, message, label, typed)) == 200
        return message if message in self.private else self.private[-1]


@pytest.fixture
def slack(settings, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = stand_in.answer(self.path, self.headers["Authorization"], body)
            self.send_response(429 if answer.get("error") == "ratelimited" else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        stand_in = Slack(f"http://127.0.0.1:{server.server_port}")
        settings.PLANPIN_SLACK_API = f"{stand_in.url}/api/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield stand_in
        server.shutdown()
