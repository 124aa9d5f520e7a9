"""The site's say over users: who they are, what they may have, and who administers. It follows its files."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import replace

from jupyter_gpushare.broker.access.hub_auth import Hub
from jupyter_gpushare.broker.access.identity import Identities, Identity
from jupyter_gpushare.model.config.policy import AMONG_SEVERAL_USERS, Terms, parse_policy
from jupyter_gpushare.model.config.settings import GpuShare, load_settings, settings_files
from jupyter_gpushare.model.errors import SetupError
from jupyter_gpushare.model.status.snapshot import BrokerKind
from jupyter_gpushare.model.values.text import user_name

LOOK_SECONDS = 1

log = logging.getLogger(__name__)


class Site:
    def __init__(self, kind: BrokerKind, settings: GpuShare) -> None:
        self.kind = kind
        self.problem: str | None = None
        self.own_identity = Identity(user_name(os.geteuid()))
        self._identities = Identities()
        self._take(settings)

    @property
    def is_personal(self) -> bool:
        return self.kind == "personal"

    async def identify(self, uid: int, token: str | None) -> Identity:
        hub_url = self._settings.hub_api_url or os.environ.get("JUPYTERHUB_API_URL", "")
        hub = Hub(hub_url, self._settings.administrators) if hub_url and self.kind == "system" else None
        return await self._identities.of(uid, token, hub, self._is_shared)

    def is_administrator(self, uid: int, identity: Identity) -> bool:
        named = {f"@{group}" for group in identity.groups}
        # A Hub may let its users choose their names.
        if not identity.name.startswith("@"):
            named.add(identity.name)
        runs_the_machine = uid in (0, os.geteuid()) and not identity.is_hub_authenticated
        return (
            runs_the_machine
            or identity.is_the_hubs_service
            or not named.isdisjoint(self._settings.administrators)
        )

    def terms(self, identity: Identity) -> Terms:
        idle_parking = self._settings.idle_parking_seconds
        if self.is_personal:
            return Terms(idle_parking=idle_parking)
        base = replace(AMONG_SEVERAL_USERS, idle_parking=idle_parking)
        return self._policy.terms(base, identity.name, identity.groups)

    async def follow_files(self, changed: Callable[[], None]) -> None:
        loop, seen = asyncio.get_running_loop(), None
        while True:
            if (stamps := await loop.run_in_executor(None, _stamps)) != seen:
                seen = stamps
                try:
                    self._take(await loop.run_in_executor(None, load_settings))
                except SetupError as error:
                    self.problem = f"The settings have a mistake, so the earlier ones stay. {error}"
                    log.error("%s", self.problem)
                else:
                    self.problem = None
                    changed()
            await asyncio.sleep(LOOK_SECONDS)

    def _take(self, settings: GpuShare) -> None:
        self._settings, self._policy = settings, parse_policy(settings.policy)

    def _is_shared(self, uid: int, name: str) -> bool:
        shared = self._settings.shared_users
        return name in shared or str(uid) in shared or ("*" in shared and uid != os.geteuid())


def _stamps() -> list[object]:
    stamps: list[object] = []
    for path in settings_files():
        with contextlib.suppress(OSError):
            found = path.stat()
            stamps.append((path, found.st_ino, found.st_size, found.st_ctime_ns))
    return stamps
