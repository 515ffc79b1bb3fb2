import re

import pytest

from engine.actions.catalog import load_catalog
from engine.planning.planner import make_plan
from engine.workflow.parse import parse
from engine.workflow.reader import read_document
from tests.support.manual import DOCS, PAGES, examples

CONTRIBUTING = DOCS.parent / "CONTRIBUTING.md"


def test_the_readmes_workflow_plans_as_one_charge_of_fifty_dollars():
    [text] = examples("../README.md", "yaml")
    plan = make_plan(parse(read_document(text.encode(), "charge.yaml")), {}, load_catalog()).plan
    assert (plan.count.value, plan.spend.value) == (1, {"USD": 5000})


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    links = re.findall(r'(?:\]\(|<img src=")(?!https?:)([^)"#]*)#?([^)"]*)', prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=lambda page: page.name)
def test_every_link_in_the_manual_leads_to_a_file_and_a_heading(page):
    links = links_of(page)
    assert [target for target, _ in links if not target.exists()] == []
    assert [(target.name, anchor) for target, anchor in links if anchor and anchor not in anchors_of(target)] == []


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert {page.resolve() for page in pages} <= {target for target, _ in links_of(readme)}


def test_every_file_that_contributors_are_sent_to_exists():
    named = re.findall(r"\b(?:console|docs|engine|tests)/[\w/.]*[\w/]", CONTRIBUTING.read_text())
    assert named and [name for name in named if not (DOCS.parent / name).exists()] == []
