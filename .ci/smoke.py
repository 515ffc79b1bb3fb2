"""Tries an installed Planpin away from its checkout, where it has only what the wheel brought."""

import json
import re
import subprocess
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import console

PLANPIN = str(Path(sys.executable).with_name("planpin"))
PACKAGE = Path(console.__file__).parent
browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())


def page(url: str, **form: str) -> str:
    with browser.open(url, urllib.parse.urlencode(form).encode() or None, timeout=60) as response:
        return response.read().decode()


@contextmanager
def running(command: str) -> Iterator[str]:
    with subprocess.Popen([PLANPIN, command, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            process.terminate()
        assert process.wait(60) == 0


assert PACKAGE.is_relative_to(sys.prefix), f"this is the checkout, not an installed copy: {PACKAGE}"

plan = subprocess.check_output([PLANPIN, "plan", PACKAGE / "demo/examples/charge-each-row.yaml", "--json"])
assert json.loads(plan)["spend"] == {"kind": "at_most", "value": {"USD": 5000}}

with running("serve") as url:
    assert page(f"{url}/healthz") == "ok\n"
    assets = re.findall(r'"(/static/[^"]+)"', page(url))
    assert assets and all(page(url + asset) for asset in assets)

with running("demo") as url:
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page(url))[1]
    page(f"{url}/practice/sign-in/", csrfmiddlewaretoken=token, name="approver")
    assert "$500,000.00" in page(f"{url}/queue/")

print("The installed copy plans, serves and runs its demo.")
