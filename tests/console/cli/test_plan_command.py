import json
import subprocess
import sys
from pathlib import Path

import pytest

from console.cli.inputs import split_inputs, values_of
from console.demo.seed import EXAMPLES, FOLDER
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.services import ROOT

PER_ROW = flow(charge("{{ctx.rows}}", args={"amount": "{{ctx.item.amount}}"}))


def write(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def test_it_exits_0_whatever_the_decision(planpin):
    plan = json.loads(planpin("plan", write("w.json", flow(FETCH, charge(bound=1))), "--json").out)
    assert (plan["decision"], plan["spend"]) == ("require_human", {"kind": "at_most", "value": {"USD": 5000}})
    assert "$50.00" in planpin("plan", "w.json").out


@pytest.mark.parametrize("arguments", [["--help"], ["plan", FOLDER / "charge-each-row.yaml"]])
def test_it_starts_no_django_and_makes_no_data_folder(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "console.cli", *arguments]
    done = subprocess.run(command, env={"PLANPIN_HOME": tmp_path / "home"}, cwd=ROOT, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"django", "celery", "stripe", "openai"}
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_action_may_be_one_that_only_the_server_knows(planpin):
    done = planpin("plan", write("w.json", flow({"id": "a", "type": "effect", "action_id": "shop.gift"})), status=2)
    assert "known only with --server" in done.err


def test_mistakes_exit_2_with_their_file_line_and_node(planpin):
    text = "nodes:\n  - id: fine\n    type: transform\n    code: output = 1\n  - id: odd\n    type: efect\n"
    done = planpin("plan", write("w.yaml", text), status=2)
    assert done.out == ""
    assert done.err.startswith(("w.yaml:5: ", "w.yaml:6: ")) and "odd" in done.err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.json"], "absent.json: The file cannot be read"),
        (["."], "cannot be read"),
        (["w.json", "--input", "rows"], "KEY=VALUE"),
        (["w.json", "--input", "a=1", "--input", "a=2"], "given twice"),
        (["w.json", "--input", "rows=@absent.csv"], "absent.csv"),
        (["w.json", "--input", "rows=[1,"], "--input rows"),
        (["w.json", "--json", "--markdown"], "--json cannot"),
        (["w.json", "--decimal", "point"], "decimal"),
        (["w.json", "--module", "w.json"], "w.json, manifest, id"),
        (["w.json", "--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_wrong_call_exits_2_and_names_the_cause(planpin, arguments, said):
    write("w.json", PER_ROW)
    assert said in planpin("plan", *arguments, status=2).err


def test_a_bad_cell_is_named_by_its_row_in_the_spreadsheet(planpin):
    write("rows.csv", "customer,amount\ncus_1,19.99\ncus_2,-4.00\n")
    assert "rows.csv, row 3" in planpin("plan", write("w.json", PER_ROW), "--input", "rows=@rows.csv", status=2).err


def test_a_flag_settles_an_ambiguous_table(planpin):
    call = ["plan", write("w.json", PER_ROW), "--json", "--input", "rows=@rows.csv"]
    write("rows.csv", 'customer,amount\ncus_1,"1,200"\n')
    assert "--decimal" in planpin(*call, status=2).err
    assert json.loads(planpin(*call, "--decimal", "dot").out)["spend"]["value"] == {"USD": 120_000}


@pytest.mark.parametrize(
    ("text", "declared", "value"),
    [
        ("3", None, 3),
        ("true", None, True),
        ('["a"]', None, ["a"]),
        ("cus_1", None, "cus_1"),
        ("007", None, "007"),
        ("1e5", None, "1e5"),
        ("19.90", None, "19.90"),
        ("19.90", "number", 19.9),
        ("NaN", "number", "NaN"),
        ("3", "string", "3"),
        ("{{ctx.secret}}", None, "{{ctx.secret}}"),
        ("@@home", None, "@home"),
        ("a=b", None, "a=b"),
        ("", None, ""),
    ],
)
def test_an_input_is_json_only_where_that_loses_nothing(text, declared, value):
    texts, _ = split_inputs([f"k={text}"])
    assert repr(values_of(texts, {"context_schema": {"k": {"type": declared}}})) == repr({"k": value})


def test_a_sub_workflow_is_the_file_of_its_name_beside_the_workflow(planpin):
    Path("flows").mkdir()
    write("flows/fees.json", flow(charge("{{ctx.rows}}"), context={"rows": customers(3)}))
    write("flows/w.json", flow({"id": "inner", "type": "subworkflow", "workflow": "fees"}))
    assert json.loads(planpin("plan", "flows/w.json", "--json").out)["count"] == {"kind": "exact", "value": 3}
    write("flows/fees.yaml", "nodes: []")
    assert "Remove one" in planpin("plan", "flows/w.json", status=2).err


def test_a_plan_over_a_limit_is_printed_and_exits_1(planpin):
    write("w.json", flow(FETCH, charge(bound=3)))
    planpin("plan", "w.json", "--max-spend", "150.00", "--max-count", 3)
    done = planpin("plan", "w.json", "--markdown", "--max-spend", "149.99", status=1)
    assert "$150.00" in done.out and "$149.99" in done.err


def test_it_compares_with_an_earlier_workflow_or_its_plan_alike(planpin):
    write("old.json", flow(FETCH, charge(bound=1)))
    write("plan.json", planpin("plan", "old.json", "--json").out)
    call = ["plan", write("new.json", flow(FETCH, charge(bound=7))), "--markdown"]
    compared = planpin(*call, "--compare", "old.json").out
    assert compared == planpin(*call, "--compare", "plan.json").out != planpin(*call).out


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_every_example_of_the_demo_plans_from_its_files(planpin, example):
    inputs = [f"--input={Path(example.sample).stem}=@{FOLDER / example.sample}"] if example.sample else []
    done = planpin("plan", FOLDER / example.file, "--module", FOLDER / "helpdesk/module.json", "--json", *inputs)
    assert json.loads(done.out)["count"]["value"] > 0


def test_a_file_cannot_send_control_characters_to_the_terminal(planpin):
    assert "\x1b" not in planpin("plan", "\x1b[2J.json", status=2).err


def test_an_unexpected_error_shows_no_traceback(planpin, monkeypatch):
    monkeypatch.setattr("console.cli.local.make_plan", lambda *_: 1 / 0)
    said = planpin("plan", write("w.json", flow(FETCH)), status=1).err
    assert "ZeroDivisionError" in said and "Traceback" not in said


def test_a_table_named_without_its_at_sign_is_told_how_to_be_read(planpin):
    call = ["plan", FOLDER / "refund-and-tell.yaml", "--input", "refunds=refunds.csv"]
    assert "refunds=@FILE" in planpin(*call, status=2).err
