"""The status in Prometheus's terms. A reading that is unknown has no sample."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from jupyter_gpushare.model.status.snapshot import Status

Sample = tuple[Sequence[object], float | None]

# The name, the field that it is read from, what that is divided by, and the help text.
_CARD_GAUGES = [
    ("memory_total_bytes", "memory_total", 1, "The card's memory."),
    ("memory_used_bytes", "memory_used", 1, "The card's memory in use, by anyone."),
    ("utilization_ratio", "utilization", 100, "The share of time in which anything ran on the card."),
    ("sm_activity_ratio", "sm_activity", 100, "How active the card's multiprocessors were."),
    ("tensor_activity_ratio", "tensor_activity", 100, "How active the card's tensor cores were."),
    ("dram_activity_ratio", "dram_activity", 100, "How active the card's memory interface was."),
    ("power_watts", "power_watts", 1, "The card's power draw."),
    ("temperature_celsius", "temperature", 1, "The card's temperature."),
]


def exposition(status: Status) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(status))
    return generate_latest(registry)


class _Snapshot(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield _gauge("broker_up", "Whether a broker is running.", (), [((), self._status.broker is not None)])
        yield from self._cards()
        yield from self._kernels()

    def _cards(self) -> Iterator[GaugeMetricFamily]:
        labels = ("gpu", "uuid", "name")
        cards = [((gpu.index, gpu.uuid, gpu.name), gpu) for gpu in self._status.gpus]
        for name, field, unit, text in _CARD_GAUGES:
            yield _gauge(
                f"gpu_{name}", text, labels, [(key, getattr(gpu, field)) for key, gpu in cards], unit
            )
        outside = [(key, size) for key, gpu in cards for size in (0, *(p.memory_used for p in gpu.outsiders))]
        text = "The memory of processes outside gpushare."
        yield _gauge("gpu_outside_memory_bytes", text, labels, outside)

    def _kernels(self) -> Iterator[GaugeMetricFamily]:
        labels, rows = ("gpu", "user", "priority"), self._status.kernels
        placed = [((gpu, row.user, row.priority), row) for row in rows for gpu in row.gpus or ["none"]]
        waited = {entry.kernel: entry.waited_seconds for entry in self._status.queue}
        waiting = [(key, waited[row.id]) for key, row in placed if row.id in waited]

        states = [((*key, row.state), 1) for key, row in placed]
        yield _gauge("kernels", "Attached kernels.", (*labels, "state"), states)
        resident = [((gpu, r.user, r.priority), size) for r in rows for gpu, size in r.memory_by_gpu.items()]
        yield _gauge("memory_used_bytes", "The kernels' memory on the GPU.", labels, resident)
        parked = [((row.user, row.priority), row.memory_parked) for row in rows]
        yield _gauge("memory_parked_bytes", "The kernels' memory in host RAM.", labels[1:], parked)
        busy = [(key, row.utilization) for key, row in placed]
        text = "The sum of the shares of time in which each kernel had work in flight."
        yield _gauge("utilization_ratio", text, labels, busy, 100)
        yield _gauge("waiting_cells", "Cells in the queue.", labels, [(key, 1) for key, _ in waiting])
        yield _gauge("longest_wait_seconds", "The longest present wait.", labels, waiting, combine=max)


def _gauge(
    name: str,
    text: str,
    labels: Sequence[str],
    samples: Iterable[Sample],
    unit: int = 1,
    combine: Callable[[list[float]], float] = sum,
) -> GaugeMetricFamily:
    groups: defaultdict[tuple[str, ...], list[float | None]] = defaultdict(list)
    for key, value in samples:
        groups[tuple(map(str, key))].append(value)
    family = GaugeMetricFamily(f"gpushare_{name}", text, labels=labels)
    for group, values in groups.items():
        known = [value for value in values if value is not None]
        if len(known) == len(values):
            family.add_metric(group, combine(known) / unit)
    return family
