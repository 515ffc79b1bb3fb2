import json

import pytest

from engine.core import limits
from engine.core.errors import Invalid
from engine.workflow.parse import parse
from engine.workflow.reader import read_document, read_json, with_lines
from tests.support.flows import FETCH, charge, flow
from tests.support.plans import refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "text"), [("a.json", '{\n"a": "é",\n"b": [1]}'), ("a.yaml", "a: é\nb:\n- 1\n")])
def test_encodings_and_line_ends_read_alike(encoding, newline, name, text):
    data = text.replace("\n", newline).encode(encoding)
    assert read_document(data, name) == read_document(data, "pasted") == {"a": "é", "b": [1]}


@pytest.mark.parametrize(
    "text", ["no", "yes", "on", "NO", "007", "0x1F", "1:30", "2026-01-31", "1_000", "12e345", "+1"]
)
def test_yaml_keeps_as_text_what_json_would(text):
    assert read_document(f"{text}: {text}".encode(), "a.yaml") == {text: text}


@pytest.mark.parametrize("text", [b'```json\n{"a": 1}\n```\n', b"```\r\na: 1\r\n```"])
def test_a_code_fence_is_passed_over(text):
    assert read_document(text, "pasted") == {"a": 1}


def test_yaml_reads_json_values():
    assert read_document(b"[true, False, null, ~, -3, 1.50, '1', !!str 2]", "a.yml") == [
        *(True, False, None, None, -3, 1.5, "1", "2")
    ]


def test_yaml_aliases_and_merges_work():
    document = read_document(b"base: &b {x: 1, y: 2}\nother: {y: 3, <<: *b}\nsame: *b", "a.yaml")
    assert (document["other"], document["same"]) == ({"x": 1, "y": 3}, {"x": 1, "y": 2})


def test_an_alias_bomb_is_refused_before_it_is_built():
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)]
    assert "aliases repeat more than the limit" in refusal(read_document, "\n".join(lines).encode(), "a.yaml")


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.json", b'{"a": 1,\n "a": 2}', 'line 2: the key "a" stands twice'),
        ("a.yaml", b"a: 1\nb: 2\na: 3", 'line 3: the key "a" stands twice'),
        ("a.json", b'{"a": 1\n]', "line 2, column 1: this is not valid JSON"),
        ("a.json", b'{"a": 1,\n}', "Remove the comma"),
        ("a.json", b"```json\n{\n]\n```", "line 3, column 1"),
        ("a.json", b"// note\n{}", "Comments need a YAML file"),
        ("a.yaml", b"a:\n\tb: 1", "Indent with spaces"),
        ("a.yaml", "a:\u00a01\nb: 2".encode(), "no-break space"),
        ("a.yaml", b"a: [1\nb: 2", "Close the bracket that opens on line 1"),
        ("a.yaml", b"a:\n  b: 1\n c: 2", "Line it up"),
        ("a.yaml", b"a: Refunds: May", "Put the whole value in quotes"),
        ("a.yaml", b"a: {{ctx.b}} and more", "quotes"),
        ("a.yaml", b'a: "open\nb: 2', "quotation mark that opens on line 1"),
        ("a.yaml", b'a: "C:\\data"', "Double each backslash"),
        ("a.yaml", b"a: 1\nb:2\nc: 3", "Line 2 needs a colon and a space"),
        ("a.yaml", b"a: 1\nb: {{ctx.b}}", "line 2: a key must be text. Put quotes around a template"),
        ("a.yaml", b"a: 1\n---\nb: 2", "line 3: a second document"),
        ("a.yaml", b"a: !!python/object:os.system x", "is not supported"),
        ("a.yaml", b"a: &a [*a]", "names no anchor"),
        ("a.yaml", b"a: 1\nb: \x00", "line 2: this is not valid YAML"),
        ("a.yaml", b"# nothing", "nothing but comments"),
        ("a.yaml", b"a: 1\nb: caf\xe9", "line 2: this is not UTF-8 text"),
        ("a.json", b" \n", "it is empty"),
        ("a.json", b'{"a": [NaN]}', "a, item 1: NaN is not a number"),
        ("a.json", b'{"a": 1e999}', "Infinity is not a number"),
        ("a.json", b"9" * 5000, "4,000 digits"),
        ("a.json", b"[" * 65 + b"]" * 65, "limit of 64"),
        ("a.json", b"[" * 100_000, "limit of 64"),
        ("a.yaml", b"[" * 100_000, "limit of 64"),
        ("a.json", b" " * (limits.WORKFLOW_BYTES + 1), "limit of 5 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_place_and_cause(name, data, said):
    assert said in refusal(read_document, data, name)


@pytest.mark.parametrize(("text", "said"), [(r'"a\u0000b"', "NUL"), (r'"\ud800"', "lone surrogate")])
def test_nul_and_lone_surrogates_are_refused_by_name_in_values_and_keys(text, said):
    for body in (f'{{"rows": [{{"note": {text}}}]}}', f"{{{text}: 1}}"):
        message = refusal(read_json, body.encode(), "body", 1000)
        assert said in message
        assert message.isprintable()


def test_large_integers_are_kept_exactly():
    assert read_document(b"[9223372036854775809]", "a.json") == read_document(b"- 9223372036854775809", "a.yaml")
    assert read_document(b"[9223372036854775809]", "a.json") == [2**63 + 1]


def test_mistakes_get_the_line_that_they_stand_on():
    document = flow(FETCH, charge(bound=0), {"type": "wait", "seconds": 1}, capabilities={"max_spend_cent": 1})
    text = json.dumps(document, indent=2)
    with pytest.raises(Invalid) as caught:
        parse(document)
    lines = [text.splitlines()[each.line - 1].strip() for each in with_lines(caught.value, text.encode()).problems]
    assert lines == ['"max_spend_cent": 1', '"for_each_max_size": 0,', "{"]
