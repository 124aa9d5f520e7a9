"""The simulator never reads a function's body, so only NVIDIA's assembler can find a mistake in one."""

import re
import shutil
import subprocess

import pytest

from jupyter_gpushare.nvidia.loads.ptx import PTX

PTXAS = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")


@pytest.mark.skipif(PTXAS is None, reason="ptxas is not installed")
@pytest.mark.parametrize("card", ["sm_60", "sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_the_stressors_assemble_with_few_enough_registers_to_fill_a_card(tmp_path, card):
    (tmp_path / "code.ptx").write_bytes(PTX)
    command = [PTXAS, "--verbose", "--warning-as-error", f"--gpu-name={card}", "code.ptx", "-o", "code.cubin"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if "is not defined for option" in finished.stderr:
        pytest.skip(f"this ptxas does not know {card}")
    assert finished.returncode == 0, finished.stderr
    registers = [int(count) for count in re.findall(r"Used (\d+) registers", finished.stderr)]
    assert len(registers) == 2
    assert max(registers) <= 32
