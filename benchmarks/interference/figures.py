"""The arithmetic, from raw samples to the reported figures. No I/O and no clock."""

from __future__ import annotations

import bisect
import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.common.figures import percentile

MEAN_PAUSE = 3
"""In units of the cell's time alone, so that alone the foreground is busy a quarter of the time."""


@dataclass(frozen=True)
class Window:
    """A stretch of pauses and foreground cells. Times are seconds."""

    start: float
    end: float
    cell_seconds: list[float]
    cell_ends: list[float] = field(default_factory=list)
    learning_seconds: list[float] = field(default_factory=list)
    """The cells that ran before it, for the scheduler to learn from."""
    decision: str | None = None
    """What the scheduler last said of the background."""
    breaks: list[tuple[float, float]] = field(default_factory=list)
    """Stretches between its start and its end that are no part of it."""
    alone_seconds: list[float] = field(default_factory=list)
    """The same cell in the same process, in the breaks and just after, with the background stopped."""

    @property
    def seconds(self) -> float:
        return self.end - self.start - sum(end - start for start, end in self.breaks)

    @property
    def busy_share(self) -> float:
        return sum(self.cell_seconds) / self.seconds

    @property
    def median(self) -> float:
        return statistics.median(self.cell_seconds)


@dataclass(frozen=True)
class Pair:
    """One foreground beside one background. Slowdowns are relative to the undisturbed time alone."""

    foreground: str
    background: str
    samples: int
    median_slowdown: float
    p95_slowdown: float
    busy_share: float
    kept: float
    """The background's throughput, as a share of its throughput alone."""
    kept_of_left: float
    """`kept` over the share of time in which no foreground cell ran. Above 1 where the two overlap."""

    @property
    def name(self) -> str:
        return f"{self.foreground} + {self.background}"


@dataclass(frozen=True)
class Means:
    median_slowdown: float
    p95_slowdown: float
    kept: float
    kept_of_left: float


def pauses(seed: int, foreground: str) -> Iterator[float]:
    """Pauses in units of the cell's time alone: the same ones for the same arguments."""
    generator = random.Random(f"{seed} {foreground}")
    while True:
        yield generator.uniform(0, 2 * MEAN_PAUSE)


def even_pauses(seed: int, foreground: str) -> Iterator[float]:
    """Each two add up to two cells, so that even over a few the foreground alone is busy half the time."""
    for pause in pauses(seed, foreground):
        yield pause / MEAN_PAUSE
        yield 2 - pause / MEAN_PAUSE


def balanced_pauses(seed: int, foreground: str) -> Iterator[float]:
    """Each two add up to six cells, so that even over a few it is busy a quarter of the time."""
    return (MEAN_PAUSE * pause for pause in even_pauses(seed, foreground))


def joined(windows: Sequence[Window]) -> Window:
    """Consecutive ones as one, with breaks between them."""
    return Window(
        windows[0].start,
        windows[-1].end,
        [seconds for each in windows for seconds in each.cell_seconds],
        [end for each in windows for end in each.cell_ends],
        breaks=[(earlier.end, later.start) for earlier, later in itertools.pairwise(windows)],
    )


def common_window(windows: Sequence[Window]) -> Window:
    """All of them as one, in which cells that overlap count once."""
    spans = sorted(
        (end - seconds, end)
        for each in windows
        for seconds, end in zip(each.cell_seconds, each.cell_ends, strict=True)
    )
    busy, reached = [], -math.inf
    for start, end in spans:
        busy.append(max(end - max(start, reached), 0))
        reached = max(reached, end)
    return Window(min(each.start for each in windows), max(each.end for each in windows), busy)


def undisturbed(cell_seconds: Sequence[float]) -> float:
    """The lower quartile, since the host's noise only ever adds time."""
    return percentile(cell_seconds, 25)


def geometric_mean(values: Sequence[float]) -> float:
    # A starved background is a result, and the standard function refuses a zero.
    return statistics.geometric_mean(values) if all(values) else 0.0


def steps_done(step_times: Sequence[float], moment: float) -> float:
    """Steps done by `moment`, with a fraction for the one under way.

    `step_times` holds the start of the first step, and then the end of each.
    """
    following = bisect.bisect_right(step_times, moment)
    if following == 0:
        return 0.0
    if following == len(step_times):
        return len(step_times) - 1.0
    began, ended = step_times[following - 1], step_times[following]
    return following - 1 + (moment - began) / (ended - began)


def steps_per_second(step_times: Sequence[float], window: Window) -> float:
    steps = steps_done(step_times, window.end) - steps_done(step_times, window.start)
    steps -= sum(steps_done(step_times, end) - steps_done(step_times, start) for start, end in window.breaks)
    return steps / window.seconds


def compare(foreground: str, background: str, window: Window, alone: Window, kept: float) -> Pair:
    usual = undisturbed(alone.cell_seconds)
    return Pair(
        foreground,
        background,
        samples=len(window.cell_seconds),
        median_slowdown=window.median / usual,
        p95_slowdown=percentile(window.cell_seconds, 95) / usual,
        busy_share=window.busy_share,
        kept=kept,
        kept_of_left=kept / (1 - window.busy_share),
    )


def geometric_means(pairs: Sequence[Pair]) -> Means:
    return Means(
        geometric_mean([pair.median_slowdown for pair in pairs]),
        geometric_mean([pair.p95_slowdown for pair in pairs]),
        geometric_mean([pair.kept for pair in pairs]),
        geometric_mean([pair.kept_of_left for pair in pairs]),
    )
