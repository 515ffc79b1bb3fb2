import copy
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from engine.workflow import sandbox
from engine.workflow.sandbox import run_code
from tests.support.plans import refusal

ROWS = [
    {"id": "007", "name": " Café ", "n": 3, "price": 19.99},
    {"id": "b", "name": "A,B", "n": 2**64 + 1, "price": 2.5},
]
PROGRAMS = [
    "output = [row['id'] for row in input if row.get('n', 0) > 3]",
    "output = {key: value for key, value in input[0].items() if isinstance(value, (int, float))}",
    "limit = 3\ndef big(row):\n    return row['n'] > limit\noutput = [big(row) for row in input]",
    "total = 0\nfor i, (a, b) in enumerate(zip([1, 2, 3], [4, 5, 6])):\n    if i == 1:\n        continue\n"
    "    total += a * b\noutput = total",
    "n = 0\nwhile True:\n    n += 1\n    if n > 5:\n        break\n    else:\n        pass\noutput = n",
    "n = input[1]['n']\noutput = [n << 9, n >> 3, n & 0xFF, n | 6, n ^ 5, ~n, n * n // 7 % 1000003, -7 // 2, -7 % 3]",
    "output = [round(2.5), round(2.675, 2), round(19.99 * 100), int(8.29 * 100), float('1.5'), str(0.1 + 0.2), 7 / 2]",
    "s = input[0]['name']\noutput = [s.strip().lower(), s.replace('o', '0'), s[1:3], s[::-1], ord(s[3]), len(s)]",
    "output = ['-'.join(input[1]['name'].split(',')), 'ab'.startswith('a'), f'{1234.5:,.2f}', bool([])]",
    "seen = set()\nseen.add(2)\nseen.add(1)\noutput = [sorted(seen), sum(x for x in seen), dict(a=1), list(range(3))]",
    "output = sorted(input, key=lambda row: -row['n'])\noutput[0]['x'] = 'y' if input else 'n'\noutput.append(None)",
    r"output = [bool(re.match(r'^\d+$', input[0]['id'])), re.sub(r'(\w),(\w)', r'\2 \1', input[1]['name'])]",
    "output = [json.dumps(input), json.dumps(input, sort_keys=True, separators=(',', ':'), ensure_ascii=False)]",
    "output = [next(row['id'] for row in input), next((row for row in input if not row), 'none')]",
    "try:\n    output = int('x')\nexcept ValueError as error:\n    output = str(error)",
    "h = 0\nfor i in range(100000):\n    h = ((h << 5) ^ (h >> 2) ^ i) & 0xFFFFFFFF\noutput = h",
]


@pytest.mark.parametrize("code", PROGRAMS, ids=range(len(PROGRAMS)))
def test_the_sandbox_agrees_with_cpython(code):
    names = {"input": copy.deepcopy(ROWS), "re": re, "json": json}
    exec(code, names)
    assert json.dumps(run_code(code, ROWS, "t")) == json.dumps(names["output"])


def test_an_error_has_the_authors_line_and_the_exceptions_text():
    message = refusal(run_code, "def stop():\n    return int('No rows are due')\n\noutput = stop()", None, "t")
    assert message.startswith('node "t", code, line 2: ValueError')
    assert "No rows are due" in message


@pytest.mark.parametrize(
    "code",
    [
        "import os\noutput = os.getenv('HOME')",
        "import socket",
        "import subprocess",
        "import datetime\noutput = str(datetime.datetime.now())",
        "import random\noutput = random.random()",
        "def again():\n    return again()\noutput = again()",
    ],
)
def test_code_has_no_environment_network_clock_or_randomness(code):
    assert refusal(run_code, code, None, "t").startswith('node "t", code, line')


def test_code_cannot_read_a_file(tmp_path):
    (tmp_path / "note").write_text("private")
    assert "PermissionError" in refusal(run_code, f"output = open({str(tmp_path / 'note')!r}).read()", None, "t")


def test_time_and_memory_are_limited_and_the_sandbox_goes_on_working(monkeypatch):
    monkeypatch.setattr(sandbox, "MEMORY_BYTES", 32 << 20)
    assert "limit of 32 MB" in refusal(run_code, "output = 'x' * 10**9", None, "t")
    monkeypatch.setattr(sandbox, "SECONDS", 0.2)
    assert "limit of 0.2 seconds" in refusal(run_code, "while True:\n    pass", None, "t")
    monkeypatch.undo()
    assert run_code("output = 1", None, "t") == 1


@pytest.mark.parametrize(
    "code",
    [
        "output = {1}",
        "output = float('nan')",
        "output = len",
        "x = 1",
        "output = []\nfor _ in range(70):\n output = [output]",
    ],
)
def test_an_output_that_is_not_json_is_refused(code):
    assert refusal(run_code, code, None, "t").startswith('node "t", output')


def test_fetched_data_is_kept_exactly_or_refused_by_name():
    assert run_code("output = input", ["a\0b", 2**63 + 1], "t") == ["a\0b", 2**63 + 1]
    assert "lone surrogate" in refusal(run_code, "output = input", {"note": "\ud800"}, "t")


def test_runs_share_nothing_even_on_many_threads(capfd):
    code = "import time\ntime.sleep(60)\nprint('noise')\noutput = input * 2"
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda n: run_code(code, n, "t"), range(20))) == list(range(0, 40, 2))
    assert "NameError" in refusal(run_code, "output = time", None, "t")
    assert capfd.readouterr().out == ""
