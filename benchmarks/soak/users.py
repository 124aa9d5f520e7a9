"""The users. Each runs cells in a kernel, on a thread of its own, and judges how they end."""

from __future__ import annotations

import contextlib
import queue
import random
import threading
import time
import traceback

import psutil

from benchmarks.common.rig import without_colours
from benchmarks.common.sizes import MIB
from benchmarks.soak.cells import CHILD_SECONDS
from benchmarks.soak.host import Host
from benchmarks.soak.kernel import Kernel
from benchmarks.soak.record import Record
from jupyter_gpushare.rig.notebook import Cell

SLOW_SECONDS, HANG_SECONDS = 15, 60
POLL_SECONDS = 0.1
HINT_SHARE, LONGEST_TYPING_SECONDS = 0.15, 0.3
# Long enough to count as idle, and to be parked ahead of time.
BREAK_SECONDS = 1.2, 3
CHECK = "work.check()"
UNSCHEDULED = "without waiting for its turn"


class User(threading.Thread):
    """A bystander: no fault is aimed at it, and every cell must succeed."""

    role = "bystander"
    longest_pause, break_share = 1.5, 0.4

    def __init__(
        self, name: str, host: Host, record: Record, spares: queue.Queue[Kernel], seed: int, has_child: bool
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.host, self.record, self._spares = host, record, spares
        self.has_child = has_child
        self.draws = random.Random(f"{seed} {name}")
        self.kernel: Kernel | None = None
        self.should_rest, self.is_resting, self.should_end = (threading.Event() for _ in range(3))
        self.should_rest.set()

    def run(self) -> None:
        try:
            while not self.should_end.is_set():
                self._turn()
        except Exception:
            self.record.fail(f"{self.name} broke down:\n{traceback.format_exc()}")

    def _turn(self) -> None:
        if (kernel := self.kernel) is None:
            with contextlib.suppress(queue.Empty):
                self.kernel = self._spares.get(timeout=POLL_SECONDS)
                self._set_up(self.kernel)
        elif not kernel.is_ready or kernel.is_killed:
            self._dismiss(kernel)
        elif not self.should_rest.is_set():
            shares = self.has_child and self.draws.random() < 0.4
            self.run_cell(
                kernel, f"work.share({self.draws.uniform(0, 0.2):.2f})" if shares else self.next_cell()
            )
            self._think(kernel)
        elif self.is_resting.is_set():
            time.sleep(POLL_SECONDS / 10)
        elif kernel.has_lost_something:
            self._dismiss(kernel)
        elif self.run_cell(kernel, CHECK) and self.should_rest.is_set():
            self.is_resting.set()

    def _think(self, kernel: Kernel) -> None:
        draws = self.draws
        has_break = draws.random() < self.break_share
        self.should_rest.wait(
            draws.uniform(*BREAK_SECONDS) if has_break else self.longest_pause * draws.random() ** 3
        )
        if draws.random() < HINT_SHARE:
            kernel.hint(by_completion=draws.random() < 0.5)
            self.should_rest.wait(draws.uniform(0, LONGEST_TYPING_SECONDS))

    def attach_options(self, kernel: Kernel) -> str:
        kernel.gpu = self.host.gpu
        return ""

    def size(self) -> int:
        return self.host.unit

    def next_cell(self) -> str:
        seconds, scratch = round(self.draws.uniform(0.01, 0.15), 2), self.host.unit // 4
        plain, growing = f"work.compute({seconds})", f"work.compute_with_scratch({seconds}, {scratch})"
        return self.draws.choice(
            [
                *[plain, growing, f"work.replay({2 * seconds})", f"work.queue_ahead({seconds})"] * 2,
                # Longer than a turn with memory.
                "work.compute(1.2)",
                f"%%gpushare\n{plain}",
                f"%%gpushare --exclusive\n{plain}",
                f"%%gpushare --memory {scratch // MIB}M\n{growing}",
            ]
        )

    def excuse(self, kernel: Kernel, code: str, cell: Cell) -> str | None:
        """Why this cell may end as badly as it did."""
        return None

    def run_cell(self, kernel: Kernel, code: str) -> Cell | None:
        """The cell, if it succeeded."""
        cell, is_slow = kernel.submit(code), False
        while not kernel.poll(cell, POLL_SECONDS):
            if kernel.is_killed or self.should_end.is_set():
                return None
            # ipykernel sends no reply if the interrupt lands in its own code.
            if cell.output_complete and kernel.interrupts and not kernel.poll(cell, 1):
                break
            if not kernel.is_alive() and not kernel.is_killed:
                self._give_up(kernel, f"died in {code!r}. {cell.stream}")
                return None
            if not is_slow and (is_slow := time.perf_counter() - cell.submitted > SLOW_SECONDS):
                scene = "\n".join([*cell.displays[-1:], self.host.describe()])
                self.record.note(f"{self.name} is slow in {code!r}, {kernel.state()}.\n{scene}")
            if time.perf_counter() - cell.submitted > HANG_SECONDS:
                scene = "\n".join([*cell.displays[-1:], self.host.describe(), kernel.stacks()])
                self._give_up(kernel, f"hangs in {code!r}, {kernel.state()}.\n{scene}")
                return None
        if cell.status == "ok":
            self.record.count(f"{self.role}s' cells that succeeded")
            if UNSCHEDULED in cell.stream:
                self.record.count(f"{self.role}s' cells that left the queue of a silent broker")
            if self.role == "bystander":
                self.record.slowest_cell = max(self.record.slowest_cell, cell.seconds or 0)
            return cell
        if excuse := self.excuse(kernel, code, cell):
            self.record.count(f"{self.role}s' cells that {excuse}")
            return None
        text = without_colours("\n".join([cell.stream, *cell.traceback]))
        self._give_up(kernel, f"failed in {code!r}:\n{text}\n{self.host.describe()}")
        return None

    def _set_up(self, kernel: Kernel) -> None:
        options = self.attach_options(kernel)
        attach = f"%gpushare attach --gpu {kernel.gpu} {options}\nthis_process.session.info.id"
        if cell := self.run_cell(kernel, attach):
            kernel.id = (cell.result or "").strip("'")
            start = f"work = cells.Work({self.size()}, {self.draws.getrandbits(32)})"
            child = "work.start_child()" if self.has_child else ""
            if cell := self.run_cell(kernel, f"{start}\ncells.fork_on_request(work)\n{child}"):
                with contextlib.suppress(psutil.NoSuchProcess):
                    kernel.child = psutil.Process(int(cell.result)) if cell.result else None
                kernel.is_ready = True
        self.record.note(f"{self.name} is process {kernel.process.pid}, ready: {kernel.is_ready}")

    def _give_up(self, kernel: Kernel, text: str) -> None:
        kernel.is_ready = False
        self.record.fail(f"{self.name} (process {kernel.process.pid}) {text}")

    def _dismiss(self, kernel: Kernel) -> None:
        self.is_resting.clear()
        self.kernel, was_killed, kernel.is_ready = None, kernel.is_killed, False
        if was_killed and kernel.forks:
            # Closing would kill its children too, and they are there to hold on to what it had.
            time.sleep(CHILD_SECONDS)
        kernel.close()


class Victim(User):
    """Its cells may end early for a cause that the soak gave. It must not hang, die or lose data."""

    role = "victim"
    longest_pause, break_share = 0.3, 0.25
    CELLS_AFTER_A_LOSS = 3

    def attach_options(self, kernel: Kernel) -> str:
        kernel.gpu, self._cells_left = self.host.gpu, self.CELLS_AFTER_A_LOSS
        return f"--priority {self.draws.choice(['high', 'normal', 'low'])}"

    def size(self) -> int:
        return self.host.unit // 2

    def next_cell(self) -> str:
        work = f"work.compute({self.draws.uniform(0.02, 0.25):.2f})"
        cells = {
            work: 3,
            f"work.replay({self.draws.uniform(0.04, 0.8):.2f})": 5,
            f"work.queue_ahead({self.draws.uniform(0.04, 0.2):.2f})": 3,
            f"work.compute_with_scratch(0.02, {self.host.unit // 4})": 6,
            f"%%gpushare\n{work}": 4,
            f"%%gpushare --exclusive\n{work}": 3,
            "%gpushare park": 2,
            "%gpushare wake": 1,
            # NVIDIA does not promise that a process survives a checkpoint that goes wrong.
            "%gpushare park --deep": 0.5 if self.host.machine else 0,
        }
        return self.draws.choices(list(cells), list(cells.values()))[0]

    def run_cell(self, kernel: Kernel, code: str) -> Cell | None:
        cell = super().run_cell(kernel, code)
        self._cells_left -= kernel.has_lost_something
        kernel.is_ready &= self._cells_left > 0
        return cell

    def excuse(self, kernel: Kernel, code: str, cell: Cell) -> str | None:
        error = cell.error_name or ""
        if error == "DataChanged":
            return None
        if kernel.has_lost_gpu:
            return "lost their GPU"
        if kernel.has_lost_child and error == "ChildEnded":
            return "lost their child"
        # A second interrupt, in the showing of the first, leaves only its name on stderr.
        is_unshown = not error and (cell.status is None or "KeyboardInterrupt" in cell.stream)
        if kernel.interrupts and (error in ("KeyboardInterrupt", "CellCancelled") or is_unshown):
            return "were interrupted"
        is_brokers = error in ("BrokerError", "BrokerLeft") or "No kernel is attached" in "".join(
            cell.traceback
        )
        if code.startswith("%gpushare") and is_brokers:
            return "asked the broker in vain"
        return None


class SoleUser(Victim):
    """The only user of a GPU that will vanish."""

    longest_pause = 1.0

    def attach_options(self, kernel: Kernel) -> str:
        kernel.gpu, self._cells_left = self.host.gpus_to_lose[0], self.CELLS_AFTER_A_LOSS
        return ""

    def excuse(self, kernel: Kernel, code: str, cell: Cell) -> str | None:
        if kernel.has_lost_gpu and "could not restore" in "".join([cell.stream, *cell.traceback]):
            # Its user has been told that a GPU call will hang, and restarts it.
            self._cells_left = 0
            return "lost their GPU while deeply parked"
        return super().excuse(kernel, code, cell)
