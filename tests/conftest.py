import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

# So that a helper's failed assertion shows its values too.
pytest.register_assert_rewrite(
    *(f"tests.{path.stem}" for path in Path(__file__).parent.iterdir() if path.stem != "conftest")
)

from tests.site import Site  # noqa: E402


def pytest_configure():
    # A shell's background job ignores these, and so would every program that the tests send them to.
    for number, usual in [
        (signal.SIGINT, signal.default_int_handler),
        (signal.SIGQUIT, signal.SIG_DFL),
        (signal.SIGHUP, signal.SIG_DFL),
    ]:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, usual)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a module's fixture go to one worker, or each worker would set it up."""
    for item in items:
        scopes = {each[-1].scope for each in item._fixtureinfo.name2fixturedefs.values()}
        if "module" in scopes and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def make_site():
    """Makes a machine with simulated GPUs, settings and a broker of its own."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Site(**options))


@pytest.fixture
def site(make_site):
    return make_site()
