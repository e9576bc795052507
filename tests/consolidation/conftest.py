import pytest

from tests.support.system import changed


@pytest.fixture
def settings(settings):
    return changed(settings, partitions=1, consolidation_interval_seconds=0.1)
