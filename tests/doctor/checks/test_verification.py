"""`doctor --verify`"""

import random
from array import array

from jupyter_gpushare.nvidia.loads.products import SIDE, exact_product
from tests.doctor.reports import doctor, expect, failures


def test_the_hosts_product_is_the_schoolbook_one_even_at_its_largest():
    a, b = random.randbytes(SIDE * SIDE), random.randbytes(SIDE * SIDE)
    product = array("f", exact_product(a, b))
    for row, column in [(0, 0), (3, 200), (SIDE - 1, SIDE - 1)]:
        terms = (a[row * SIDE + term] * b[term * SIDE + column] for term in range(SIDE))
        assert product[row * SIDE + column] == sum(terms)
    largest = b"\xff" * SIDE * SIDE
    assert set(array("f", exact_product(largest, largest))) == {SIDE * 255 * 255}


def test_the_cards_that_disagree_are_named_with_when_and_no_cause(make_site):
    site = make_site(gpus=3, cuda_order=[2, 0, 1])
    site.machine.corrupt_products(1)
    site.machine.corrupt_products(2, only_when_contended=True)
    report = doctor(site, "--verify")
    assert sorted(failures(report)) == ["products on GPU 1", "products on GPU 2"]
    expect(report, "products on GPU 0", "ok", "Alone: all", "rival process: all")
    always = expect(report, "products on GPU 1", "failed", site.machine.uuids[1], "The cause is not shown")
    assert "exact" not in always.evidence
    expect(report, "products on GPU 2", "failed", "Alone: all", "were wrong (element [")


def test_only_allowed_cards_are_used_and_an_exclusive_one_has_no_contended_result(make_site):
    site = make_site(gpus=2, exclusive=True)
    site.machine.corrupt_products(0)
    report = doctor(site, "--verify", CUDA_VISIBLE_DEVICES="1")
    expect(report, "GPU 1", "note", "exclusive", "--mps")
    expect(report, "products on", "unknown", "GPU 1", "Alone: all", "rival process: n/a", "error 46")
