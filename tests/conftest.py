import gc
import os

import pytest
from _pytest import runner
from django.db import connection
from django.test import TransactionTestCase
from django.test.utils import setup_databases, teardown_databases
from hypothesis import settings

from console.demo.provider import PracticeProvider
from tests.support.certificates import make_certificate
from tests.support.databases import copy_migrated_sqlite, empty_tables

pytest_plugins = ["tests.support.tiers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def django_db_setup(django_test_environment, django_db_blocker):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", lambda _: empty_tables())
        if connection.vendor == "sqlite":
            connection.settings_dict["NAME"] = connection.settings_dict["TEST"]["NAME"]
            copy_migrated_sqlite(connection.settings_dict["NAME"])
            yield
            return
        with django_db_blocker.unblock():
            made = setup_databases(verbosity=0, interactive=False, serialized_aliases=())
        yield
        with django_db_blocker.unblock():
            with connection.cursor() as cursor:  # a test's thread that has ended may not have been collected yet
                others = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
                cursor.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            teardown_databases(made, verbosity=0)


@pytest.fixture(scope="session")
def running_provider():
    provider = PracticeProvider()
    provider.start()
    yield provider
    provider.stop()


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture
def engine(transactional_db, provider):
    """Keys, and the connections `stripe` and `crm` on the practice provider."""
    from tests.support.engine import Engine

    return Engine(provider)


@pytest.fixture
def desk():
    """An MCP server with the tools `tickets`, `credit` and `close`."""
    from tests.support.mcp_server import serving

    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end, so the garbage collector need not walk through it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    return runner.pytest_runtest_protocol(item, nextitem)


# CPython keeps frames in 16 kB chunks, and maps and unmaps one each time that a deep call crosses an edge. One outsize
# frame gets a chunk with room for all that a test calls, which saves more than half of the page faults.
pytest_runtest_protocol.__code__ = pytest_runtest_protocol.__code__.replace(co_stacksize=70_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI has everything that tests need, so none may be skipped: {report.longrepr}"
    return report
