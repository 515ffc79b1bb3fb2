"""What the gateway adds to a program's calls, beside the same client calling the sink directly.

    python -m tests.benchmarks.gateway [--postgres]

Direct calls and those through the gateway take turns, so that both meet the same load.
"""

import contextlib
import itertools
import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import urllib3

from tests.support.services import Planpin, Postgres, eventually

AT_ONCE, ROUNDS, EACH_ROUND, ONE_BY_ONE = 32, 3, 320, 100
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PRICES = {"prices": {"small": {"currency": "USD", "input_per_million": "1", "output_per_million": "1"}}}
pool, numbers = urllib3.PoolManager(maxsize=AT_ONCE, retries=False), itertools.count()


def charge(address, headers):
    form = f"amount=500&currency=usd&customer=cus_{next(numbers)}&payment_method=pm_card_visa&confirm=true"
    started = time.perf_counter()
    assert pool.request("POST", f"{address}/v1/payment_intents", body=form, headers=headers | FORM).status == 200
    return time.perf_counter() - started


def first_token(address, headers):
    body = {"model": "small", "max_tokens": 9, "stream": True, "messages": [{"role": "user", "content": next(numbers)}]}
    started = time.perf_counter()
    answer = pool.request("POST", f"{address}/chat/completions", json=body, headers=headers, preload_content=False)
    assert answer.read1(5) == b"data:"
    took = time.perf_counter() - started
    answer.drain_conn()
    return took


def added_ms(call, addresses, headers):
    pairs = [[call(address, headers) for address in addresses] for _ in range(ONE_BY_ONE)]
    return round(1000 * median(through - direct for direct, through in pairs), 1)


def rate(address, headers):
    started = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(lambda _: charge(address, headers), range(EACH_ROUND)))
    return EACH_ROUND / (time.perf_counter() - started)


def cpu_ms(process):
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return 1000 * (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.child.pid}/status").read_text())[1]) / 1024


def too_large(port, server, chunked):
    """Offers a body of 1 GB, and sends for as long as the server takes it."""
    peak, piece, sent, started = peak_mb(server), bytes(1 << 16), 0, time.perf_counter()
    head = "Transfer-Encoding: chunked\r\n\r\n40000000\r\n" if chunked else f"Content-Length: {1 << 30}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(f"POST /gateway/quick/v1/refunds HTTP/1.1\r\nHost: 127.0.0.1\r\n{head}".encode())
        with contextlib.suppress(ConnectionError):
            while sent < 1 << 30 and not select.select([client], [], [], 0)[0]:
                sent += client.send(piece)
        assert client.recv(12) == b"HTTP/1.1 413"
    took_ms = round(1000 * (time.perf_counter() - started))
    return {"ms": took_ms, "MB sent": sent >> 20, "MB added to the server's peak": round(peak_mb(server) - peak, 1)}


def sink(stack, delay_ms):
    command = [sys.executable, "-m", "tests.benchmarks.sink", str(delay_ms)]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    return process.stdout.readline().strip()


def measure(stack):
    variables = {"DATABASE_URL": stack.enter_context(Postgres()).url} if "--postgres" in sys.argv else {}
    variables |= {"PLANPIN_LEASE_SECONDS": "30", "PLANPIN_REPEAT_DAYS": "7"}
    planpin = stack.enter_context(Planpin(stack.enter_context(tempfile.TemporaryDirectory()), **variables))
    quick, slow = sink(stack, 0), sink(stack, 200)
    planpin.add_connection("quick", "stripe", quick)
    planpin.add_connection("slow", "stripe", slow, f"--concurrency={AT_ONCE}")
    planpin.add_connection("llm", "openai", quick, f"--options={json.dumps(PRICES)}")
    author, approver = planpin.add_user("author", "author"), planpin.add_user("approver", "approver")
    server = planpin.serve()
    charges = {"action": "stripe.charge_create", "count": 10_000, "spend": {"USD": 5_000_000}}
    allow = [charges | {"connection": name} for name in ("quick", "slow")]
    node = {"id": "script", "type": "program", "allow": [*allow, {"connection": "llm", "spend": {"USD": 100}}]}
    run_id = planpin.api("POST", "runs/", author, {"workflow": {"nodes": [node]}})[1]["id"]
    planpin.approve(run_id, approver)
    key = eventually(lambda: planpin.api("POST", f"runs/{run_id}/gateway/", author, {})[1].get("key"), "a key")
    url, headers = f"{planpin.url}/gateway", {"Authorization": f"Bearer {key}"}
    charge(f"{url}/quick", headers)  # the first one imports Stripe's SDK
    cpu_before = cpu_ms(server)
    return {
        "ms added to a write": added_ms(charge, [quick, f"{url}/quick"], headers),
        "ms of the server's CPU for each": round((cpu_ms(server) - cpu_before) / ONE_BY_ONE, 1),
        "ms added to a first token": added_ms(first_token, [quick, f"{url}/llm"], headers),
        "shares of the direct rate": [
            round(rate(f"{url}/slow", headers) / rate(slow, headers), 2) for _ in range(ROUNDS)
        ],
        "413 for a stated length": too_large(planpin.port, server, chunked=False),
        "413 for a chunked body": too_large(planpin.port, server, chunked=True),
        "load average": round(os.getloadavg()[0], 1),
    }


if __name__ == "__main__":
    with contextlib.ExitStack() as resources:
        print(json.dumps(measure(resources), indent=2))
