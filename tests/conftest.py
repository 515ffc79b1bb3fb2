import os

import pytest
from hypothesis import settings

from console.demo.provider import PracticeProvider
from tests.support.certificates import make_certificate

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI has everything that tests need, so none may be skipped: {report.longrepr}"
    return report
