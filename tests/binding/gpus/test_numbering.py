"""A GPU's number is nvidia-smi's, whatever CUDA's order is and whatever a batch system has allowed."""

import pytest

from tests.kernel.frontend import VISIBLE_UUIDS, environment, loaded_kernel, refusal


def test_a_number_means_the_card_that_nvidia_smi_shows_and_int_can_read_the_variable(make_site):
    site = make_site(gpus=2, cuda_order=[1, 0])
    kernel, first = loaded_kernel(site), site.machine.uuids[0]
    assert f"GPU 0 (Simulated GPU, {first}) is now cuda:0" in kernel.run("%gpushare attach --gpu 0").stream
    kernel.run(f"%gpushare attach --gpu {first}")
    assert kernel.evaluate("int(os.environ['CUDA_VISIBLE_DEVICES'])") == 0
    assert kernel.evaluate(VISIBLE_UUIDS) == [first]


@pytest.mark.parametrize("spelling", ["numbers", "UUIDs"])
def test_only_the_gpus_that_a_batch_system_allows_are_chosen(make_site, spelling):
    site = make_site(gpus=4, cuda_order=[3, 2, 1, 0])
    uuids = site.machine.uuids
    allowed = "0,1" if spelling == "numbers" else f"{uuids[3]},{uuids[2]}"
    kernel = loaded_kernel(site, CUDA_VISIBLE_DEVICES=allowed)
    for outside in ("0", "2,1", uuids[1]):
        text = refusal(kernel, f"%gpushare attach --gpu {outside}")
        assert "outside CUDA_VISIBLE_DEVICES" in text
        assert text.endswith("Choose from: 2 (Simulated GPU); 3 (Simulated GPU).")
    kernel.run("%gpushare attach")
    assert site.row(kernel)["gpus"] == [2]
    kernel.run("%gpushare attach --gpu 3")
    assert "outside" in refusal(kernel, "%gpushare attach --gpu 0")
    kernel.run("%gpushare detach")
    assert environment(kernel)["CUDA_VISIBLE_DEVICES"] == allowed
    kernel.run("%gpushare attach --gpu 3")
    assert kernel.evaluate(VISIBLE_UUIDS) == [uuids[3]]
