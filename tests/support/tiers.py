"""Gives each test the markers `fast` and `database` by where it is and what it uses, and starts heavy files first."""

import os

import pytest

# `fast` is what is decided with no database and no other process: parsing, planning, sealing, and the actions.
HEAVY = ("browser", "processes", "postgres", "redis", "slow")

# `database` is what CI runs again on PostgreSQL: the ledger, locks, constraints, raw SQL, migrations, search, budgets,
# races and the gateway. A test that uses the database is taken to be one, unless it is of pages, forms or wording.
PAGES_AND_WORDING = (
    "tests/browser/",
    "tests/console/accounts/",
    "tests/console/admin/",
    "tests/console/cli/",
    "tests/console/slack/",
    "tests/console/test_routes.py",
    "tests/console/web/",
    "tests/console/workflows/test_how_tos.py",
)
WITH_LOCKS_OR_SEARCHES = (
    "tests/console/accounts/test_people.py",
    "tests/console/accounts/test_setup.py",
    "tests/console/admin/test_stale_forms.py",
    "tests/console/cli/test_configuration.py",
    "tests/console/web/test_items.py",
    "tests/console/web/test_runs.py",
    "tests/console/web/test_search.py",
)


def _uses_the_database(test):
    return bool({"db", "transactional_db"} & set(test.fixturenames) or test.get_closest_marker("django_db"))


def _is_heavy(test):
    return any(map(test.get_closest_marker, HEAVY))


def tier_of(test):
    if not _uses_the_database(test):
        return None if _is_heavy(test) else "fast"
    only_pages = test.nodeid.startswith(PAGES_AND_WORDING) and not test.nodeid.startswith(WITH_LOCKS_OR_SEARCHES)
    return None if only_pages or test.get_closest_marker("processes") else "database"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """A file's tests stay together, so that what they share is set up once, and no worker ends on a long file."""
    moved = [name for name in PAGES_AND_WORDING + WITH_LOCKS_OR_SEARCHES if not (config.rootpath / name).exists()]
    if moved:
        raise pytest.UsageError(f"tests/support/tiers.py names what is not there: {', '.join(moved)}")
    for test in items:
        if tier := tier_of(test):
            test.add_marker(tier)
    written = {test: place for place, test in enumerate(items)}
    yield
    heavy = {test.path for test in items if _is_heavy(test)}
    items.sort(key=lambda test: (test.path not in heavy, written[test]))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Two more than the cores, since a test often waits for a server or a lease. A fast one never does."""
    return min((os.cpu_count() or 1) + (0 if config.option.markexpr == "fast" else 2), 8)
