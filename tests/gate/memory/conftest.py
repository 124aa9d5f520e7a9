from contextlib import ExitStack, closing

import pytest

from tests.gate.memory.mover import Mover


@pytest.fixture
def make_mover(make_site):
    with ExitStack() as stack:

        def make(has_context=True, host_headroom=0, **machine):
            return stack.enter_context(closing(Mover(make_site(**machine), has_context, host_headroom)))

        yield make
