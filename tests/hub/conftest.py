from contextlib import closing

import pytest

from tests.hub.host import Host
from tests.hub.running_hub import Hub
from tests.site import eventually


@pytest.fixture
def host():
    with closing(Host(gpus=2)) as host:
        yield host
        print(host.log.read_text() if host.log.exists() else "")


@pytest.fixture(scope="package")
def shared_hub():
    with closing(Host(gpus=2)) as host:
        yield Hub(host)


@pytest.fixture
def hub(shared_hub):
    hub, logged = shared_hub, shared_hub.host.log.stat().st_size
    yield hub
    print(hub.host.log.read_bytes()[logged:].decode(errors="replace"))
    for student in hub.students:
        student.end_kernels()
    eventually(lambda: not hub.status()["kernels"])
