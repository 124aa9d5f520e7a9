"""Makes room for allocations, wakes and queued cells that do not fit.

- They stand in one line, by class and then by age, and each GPU serves one at a time. One for which no room
  can be made yet is passed; but once a wake has waited a turn, no later wake of its class or below passes it.
- Nothing is decided on a reading from before the last move.
- Frameworks take out-of-memory as the signal to free their caches and try again. So an allocation that needs
  more than idle kernels can give is refused once, if the caller's own memory could be enough.
- An allocation waits only if parking and the end of promises could ever be enough, and for a limited time.
  After one such wait in vain the kernel's next ones do not wait, so a search for a batch size is not slow.
- A wake waits for as long as it takes. One that fails when told to go stands in line afresh.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from jupyter_gpushare.model.protocol.memory import DemandReply, MoveOutcome
from jupyter_gpushare.scheduling.cards import Cards
from jupyter_gpushare.scheduling.config import NEVER, Config
from jupyter_gpushare.scheduling.events import Answer, Instruction, Park, Resample
from jupyter_gpushare.scheduling.kernel import Kernel, some
from jupyter_gpushare.scheduling.kernels import Kernels
from jupyter_gpushare.scheduling.memory.readings import Readings
from jupyter_gpushare.scheduling.memory.state import Need
from jupyter_gpushare.scheduling.memory.victims import SETTLING_SECONDS, Victims

READING_LASTS_SECONDS = 0.25
LOOK_AGAIN_SECONDS = 0.05
# A process that takes longer over an answer or a move has been stopped, and holds nobody up.
REPLY_SECONDS = 1.0
MOVE_SECONDS = 8.0
SLOWEST_MOVE_BYTES_A_SECOND = 1 << 28
IMPATIENT_SECONDS = 60.0
SPARED_SECONDS: Mapping[MoveOutcome, float] = {"busy": 1, "capturing": 1, "done": 0}
SPARED_OTHERWISE_SECONDS = 30


class Room:
    def __init__(self, config: Config, cards: Cards, readings: Readings, everyone: Kernels) -> None:
        self._config, self._cards, self._readings, self._everyone = config, cards, readings, everyone
        self._resampled_at = NEVER

    def order(self, kernel: Kernel, park: Park, now: float) -> Park:
        self._everyone.activate(kernel.id, now)
        sizes = kernel.memory.sampled if park.deep else kernel.memory.holdings.movable
        kernel.memory.leaving_since, kernel.memory.bytes_leaving = now, sum(sizes.values())
        kernel.memory.was_evicted |= park.kind == "park"
        return park

    def park_ended(self, kernel: Kernel, outcome: MoveOutcome, now: float) -> None:
        kernel.memory.leaving_since, kernel.memory.bytes_leaving, kernel.memory.last_outcome = (
            None,
            0,
            outcome,
        )
        kernel.memory.spared_until = now + SPARED_SECONDS.get(outcome, SPARED_OTHERWISE_SECONDS)
        kernel.memory.was_evicted &= kernel.memory.holdings.is_parked
        self._readings.note_change(kernel.reach, now)

    def line(self, kernels: Collection[Kernel]) -> list[tuple[Kernel, Need]]:
        needs = [(k, need) for k in kernels if (need := k.memory.need or k.memory.cell_need)]
        return sorted(needs, key=lambda entry: (entry[0].level, entry[1].since))

    def decide(self, kernels: Collection[Kernel], now: float) -> list[Instruction]:
        line = self.line(kernels)
        instructions: list[Instruction] = []
        moving = [kernel for kernel in kernels if _is_moving(kernel, now)] if line else []
        serving = {gpu for _, need in line if _is_acting_on_go(need, now) for gpu in need.needed}
        kept_for_a_wake: set[str] = set()
        in_line: Counter[str] = Counter()
        for kernel, need in line:
            in_line.update(need.needed.keys())
            need.place = max((in_line[gpu] for gpu in need.needed), default=1)
            leaving = [other for other in moving if other.reach & need.needed.keys()]
            closed = serving | kept_for_a_wake if need.kind == "wake" else serving
            is_served = False
            if need.reply:
                is_served = need.reply == "again" and now - need.answered_at < REPLY_SECONDS
            elif _may_not_park_others(kernel, need) and need.is_bounded:
                instructions += _answer(kernel, need, "refused", now)
            elif need.is_bounded and now - need.since > self._config.allocation_wait and not leaving:
                kernel.memory.impatient_until = now + IMPATIENT_SECONDS
                instructions += _answer(kernel, need, "refused", now)
            elif now < self._cards.opens_at:
                need.why = "the broker has just restarted"
            elif leaving:
                need.why = f"parking {some([other.label_for(kernel) for other in leaving])} to make room"
            elif closed & need.needed.keys():
                need.why = need.why or "another kernel is getting its memory first"
            elif (
                now - need.looked_at >= LOOK_AGAIN_SECONDS
                or self._readings.changed_at(need.needed) >= need.looked_at
            ):
                steps, is_served = self._serve(kernel, need, kernels, now)
                need.looked_at = NEVER if steps or is_served else now
                instructions += steps
            if is_served:
                serving.update(need.needed)
            if need.is_owed_a_turn and not _is_silent(need, now):
                kept_for_a_wake.update(need.needed)
        return instructions

    def _serve(
        self, kernel: Kernel, need: Need, kernels: Collection[Kernel], now: float
    ) -> tuple[list[Instruction], bool]:
        """What to do, and whether those behind must wait for it."""
        changed_at = self._readings.changed_at(need.needed)
        # An MPS client's own reading is cut to its limit, which no parking can raise.
        is_doubted = kernel.info.mps_pipe or self._config.serves_several_users
        sampled = [
            g for g in need.needed if (is_doubted or g not in need.free) and self._cards.free(g) is not None
        ]
        if need.free and need.measured_at < max(changed_at, now - READING_LASTS_SECONDS):
            return _answer(kernel, need, "again", now), True
        if sampled and self._cards.sampled_at < (asked_at := max(changed_at, need.since)):
            is_new, self._resampled_at = self._resampled_at < asked_at, now
            return [Resample()] if is_new else [], now - asked_at < REPLY_SECONDS

        readings = {**need.free, **{gpu: self._cards.free(gpu) or 0 for gpu in sampled}}
        free = {gpu: self._readings.unpromised(gpu, size, kernel, kernels) for gpu, size in readings.items()}
        lack = {gpu: need.needed[gpu] - size for gpu, size in free.items() if need.needed[gpu] > size}
        if not lack:
            # A wake between a refusal and the second request must not make that one a first again.
            kernel.memory.refused_at = now if need.kind == "wake" and need.insists else NEVER
            return _answer(kernel, need, "go", now), need.kind != "cell"
        gpu = next(iter(lack))
        need.why = self._readings.shortage(
            gpu, need.needed[gpu], free[gpu], kernel, self._everyone.near([gpu])
        )
        if _may_not_park_others(kernel, need):
            return [], False
        promised = {gpu: readings[gpu] - free[gpu] for gpu in lack}
        victims = Victims(kernel, need, lack, promised, self._everyone.by_id.values(), self._config, now)
        return self._make_room(kernel, need, victims, now)

    def _make_room(
        self, kernel: Kernel, need: Need, victims: Victims, now: float
    ) -> tuple[list[Instruction], bool]:
        is_mig = any(card.is_mig for gpu, card in self._cards.gpus.items() if gpu in need.needed)
        chosen, waited = victims.idle(may_go_deep=not is_mig), now - need.since
        if chosen is None:
            if waited < 2 * SETTLING_SECONDS and victims.will_be_idle_soon():
                return [], False
            if need.kind == "allocation" and not need.insists and victims.own_memory_could_suffice():
                return _answer(kernel, need, "refused", now), False
            chosen = victims.running()
        if chosen is not None:
            return [self.order(victim.kernel, victim.order, now) for victim in chosen], True
        if victims.lacks_only_host_ram():
            need.why += "; there is too little host RAM to park them"
        if need.is_bounded and (now < kernel.memory.impatient_until or not victims.is_worth_a_wait()):
            return _answer(kernel, need, "refused", now), False
        is_overdue = need.kind == "wake" and waited > self._config.memory_turn
        need.is_owed_a_turn = is_overdue and victims.could_ever_suffice(from_level=kernel.level)
        return [], False


def _answer(kernel: Kernel, need: Need, reply: DemandReply, now: float) -> list[Instruction]:
    if need.demand is None:
        return []  # A cell's: admission sees for itself that it fits.
    need.reply, need.answered_at = reply, now
    if reply == "refused":
        kernel.memory.refused_at = now
    return [Answer(kernel.id, need.demand, reply)]


def cancel(kernel: Kernel, now: float) -> list[Instruction]:
    return _answer(kernel, kernel.memory.need, "cancelled", now) if kernel.memory.need else []


def _may_not_park_others(kernel: Kernel, need: Need) -> bool:
    return kernel.info.observed or not kernel.forbidden.isdisjoint(need.needed)


def _time_to_move(size: int) -> float:
    return MOVE_SECONDS + size / SLOWEST_MOVE_BYTES_A_SECOND


def _is_moving(kernel: Kernel, now: float) -> bool:
    return kernel.memory.leaving_since is not None and now - kernel.memory.leaving_since < _time_to_move(
        kernel.memory.bytes_leaving
    )


def _is_acting_on_go(need: Need, now: float) -> bool:
    return need.reply == "go" and now - need.answered_at < _time_to_move(sum(need.needed.values()))


def _is_silent(need: Need, now: float) -> bool:
    return need.reply is not None and now - need.answered_at > REPLY_SECONDS
