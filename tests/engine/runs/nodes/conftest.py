import pytest

from tests.support.autonomy import Model


@pytest.fixture
def model(engine, provider):
    engine.connect("llm", "openai", "/v1")
    return Model(provider)
