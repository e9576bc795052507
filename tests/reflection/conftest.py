import pytest

from tests.reflection.fake_llm import FakeLlm


@pytest.fixture
def llm():
    with FakeLlm() as server:
        yield server
