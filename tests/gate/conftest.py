from contextlib import closing

import pytest

from tests.gate.puppet import Puppet


@pytest.fixture
def puppet(site):
    with closing(Puppet(site)) as puppet:
        yield puppet
