"""Copies between GPUs that have no peer access work as on plain memory, or name the option."""

import pytest

from tests.gate.memory.worker import Worker

# `gpu` is the second GPU. An allocation of 1 MiB is left plain.
TWO_GPUS = """
far, far_plain = allocate(4), allocate(1)
first, gpu.real = gpu.real, Gpu(1)
near, near_plain = allocate(4), allocate(1)
def on_own_gpu(action, address, *arguments):
    (first if address in (far, far_plain) else gpu).make_current()
    outcome = action(address, *arguments)
    gpu.make_current()
    return outcome
"""
# Each copies 3 bytes by 2 rows (by 2 layers), from rows of 8 at (1, 2) to rows of 16 at (4, 1).
SHEET = "[struct.pack('2QiPQPQ2QiPQPQ2Q', 1, 2, 4, 0, source, 0, 8, 4, 1, 2, 0, target, 0, 16, 3, 2)]"
BOX = (
    "[struct.pack('4QiPQPP2Q4QiPQPP2Q3Q', 1, 2, 0, 0, 4, 0, source, 0, 0, 8, 4, "
    "4, 1, 0, 0, 2, 0, target, 0, 0, 16, 3, 3, 2, 2)]"
)
LINE = "[c_uint64(target + 20), c_uint64(source + 17), c_size_t(3)]"
ROWS = {LINE: {20: 17}, SHEET: {20: 17, 36: 25}, BOX: {20: 17, 36: 25, 68: 49, 84: 57}}
COPIES = {
    "cuMemcpy": LINE,
    "cuMemcpyDtoDAsync_v2": LINE,
    "cuMemcpy2D_v2": SHEET,
    "cuMemcpy2DUnaligned_v2": SHEET,
    "cuMemcpy2DAsync_v2": SHEET,
    "cuMemcpy3D_v2": BOX,
    "cuMemcpy3DAsync_v2_ptsz": BOX,
}
CAPTURED_COPY = """
gpu.call('cuStreamBeginCapture_v2', stream := gpu.stream(True), 2)
try:
    gpu.call('cuMemcpyDtoDAsync_v2', c_uint64(near), c_uint64(far), c_size_t(4), stream)
finally:
    gpu.call('cuStreamEndCapture', stream, byref(c_void_p()))
"""
OUT_OF_REACH = [CAPTURED_COPY, "gpu.read(far, 4)", "gpu.call('cuMemsetD8_v2', c_uint64(far), 0, c_size_t(4))"]
REFUSALS = "this_process.gate.sharing_refusals()"


def on_two_gpus(make_site, options=""):
    worker = Worker(make_site(gpus=2), f"--gpu 0,1 {options}")
    assert worker.run(TWO_GPUS) is None
    return worker


def test_linear_and_strided_copies_work(make_site):
    worker = on_two_gpus(make_site)
    for name, arguments in COPIES.items():
        expected = bytearray(128)
        for to, start in ROWS[arguments].items():
            expected[to : to + 3] = range(start, start + 3)
        for ends in ["far, near", "near, far", "near_plain, far", "near, far_plain", "far_plain, near"]:
            copied = worker.run(f"""
                target, source = {ends}
                on_own_gpu(gpu.write, target, bytes(128)); on_own_gpu(gpu.write, source, bytes(range(128)))
                gpu.call({name!r}, *{arguments}, None); gpu.synchronize()
                result = on_own_gpu(gpu.read, target, 128)
            """)
            assert copied == expected, (name, ends)


def test_a_free_waits_for_another_gpus_strided_peer_copy(make_site):
    free_during_a_copy = """
        def end(address, owner):
            return struct.pack('4QiPQPP2Q', 0, 0, 0, 0, 2, 0, address, 0, owner.context.value, 8, 1)
        gpu.spin(0.2)
        gpu.call('cuMemcpy3DPeerAsync', end(far, first) + end(near, gpu) + struct.pack('3Q', 8, 1, 1), None)
        gpu.free(far); gpu.synchronize()
    """
    assert on_two_gpus(make_site).run(free_during_a_copy) is None


@pytest.mark.parametrize("cure", ["--no-park", "peer access"])
def test_the_rest_works_with_the_option_or_with_peer_access(make_site, cure):
    worker = on_two_gpus(make_site, cure if cure == "--no-park" else "")
    if cure == "peer access":
        worker.run("gpu.call('cuCtxEnablePeerAccess', first.context, 0)")
    assert [worker.run(code) for code in OUT_OF_REACH] == [None] * len(OUT_OF_REACH)


def test_otherwise_its_failure_names_the_option(make_site):
    worker = on_two_gpus(make_site)
    for count, code in enumerate(OUT_OF_REACH, 1):
        assert (worker.run(code), worker.evaluate(REFUSALS)) == ("error 1", count)
    assert worker.evaluate("looked_up('cuGraphInstantiateWithFlags')(None, None, None)") == 1
    assert worker.evaluate(REFUSALS) == len(OUT_OF_REACH) + 1
    assert worker.evaluate("this_process.gate.last_refusal()").endswith(
        "no peer access. Restart, and attach with --no-park."
    )


def test_the_cell_says_so(make_site):
    [kernel] = make_site(gpus=2).kernels("--gpu 0,1")
    failed = kernel.wait(kernel.submit("far = gpu.allocate(4 << 20); type(gpu)(1).read(far, 4)"))
    assert (failed.error_name, "--no-park" in failed.stream) == ("DriverError", True)
    assert "shared" not in failed.stream


def test_a_bad_copy_on_one_gpu_is_not_blamed_on_parking(make_site):
    worker = Worker(make_site(gpus=2), "--gpu 0,1").hold(4)
    assert (worker.run("gpu.read(data.address, 5 * MIB)"), worker.evaluate(REFUSALS)) == ("error 1", 0)
