"""The system that every contender calls. It answers after a set delay, and counts the bodies that it has seen.

GET /seen gives the counts and starts them again; GET /rows/N gives a list of N rows; /chat/completions streams.
"""

import asyncio
import json
import re
import sys
import time

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def answer(document):
    body = json.dumps(document).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body) + body


def chunk(event):
    data = f"data: {event}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
PAID = answer({"id": "pi_1", "object": "payment_intent", "status": "succeeded", "amount": 500, "currency": "usd"})


class Caller(asyncio.Protocol):
    calls, bodies, first_at = 0, set(), None
    delay_s = 0.0

    def connection_made(self, transport):
        self.reply, self.unread = transport.write, b""

    def data_received(self, data):
        self.unread += data
        head, gap, rest = self.unread.partition(b"\r\n\r\n")
        size = int(found[1]) if (found := LENGTH.search(head)) else 0
        if gap and len(rest) >= size:
            self.unread = rest[size:]
            self.serve(head.split(b" ", 2)[1], rest[:size])

    def serve(self, path, body):
        if path == b"/seen":
            self.reply(answer({"calls": Caller.calls, "distinct": len(Caller.bodies), "first_at": Caller.first_at}))
            Caller.calls, Caller.bodies, Caller.first_at = 0, set(), None
        elif path.startswith(b"/rows/"):
            self.reply(answer({"rows": [{"customer": f"cus_{number}"} for number in range(int(path[6:]))]}))
        elif path == b"/chat/completions":
            self.reply(STREAM_HEAD + chunk('{"choices": [{"delta": {"content": "A"}}]}'))
            asyncio.get_running_loop().call_later(0.01, self.reply, chunk("[DONE]") + b"0\r\n\r\n")
        else:
            Caller.calls, Caller.first_at = Caller.calls + 1, Caller.first_at or time.time()
            Caller.bodies.add(hash(body))
            if self.delay_s:
                asyncio.get_running_loop().call_later(self.delay_s, self.reply, PAID)
            else:
                self.reply(PAID)


async def main():
    Caller.delay_s = float(sys.argv[1]) / 1000
    server = await asyncio.get_running_loop().create_server(Caller, "127.0.0.1", 0, backlog=512)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
