import time
from types import SimpleNamespace

from benchmarks.scale import time_admissions


def test_a_stall_counts_for_every_request_that_was_due_during_it():
    stalls = iter([0.5])

    def run_queued_cell():
        time.sleep(next(stalls, 0))
        return time.perf_counter()

    delays = time_admissions([SimpleNamespace(run_queued_cell=run_queued_cell)], per_second=500, seconds=0.3)
    assert len(delays) > 50
    assert min(delays) >= 200
