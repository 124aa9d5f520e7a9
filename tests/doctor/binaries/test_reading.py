"""Finding the GPU code in a file, with no CUDA toolkit."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpushare.doctor.binaries.contents import read_binary
from jupyter_gpushare.doctor.binaries.dependencies import Search
from tests.doctor.builds import SAMPLES, build, fatbin

VARIANTS = (SAMPLES / "variants.fatbin").read_bytes()


def targets(path):
    binary = read_binary(path)
    assert binary.problem is None
    return [str(target) for target in binary.targets]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("library") / "libvariants.so", VARIANTS + bytes(24) + fatbin("sm_70")
    )


def test_compressed_cubins_ptx_and_variants_are_read_from_nvccs_output(library):
    assert targets(library) == ["sm_70", "sm_86", "sm_90a", "sm_100f", "compute_75"]
    assert read_binary(library).cuda_major == 13


def test_the_empty_module_that_linking_adds_is_not_taken_for_code():
    assert targets(SAMPLES / "linked.fatbin") == ["sm_90"]
    assert read_binary(SAMPLES / "linked.fatbin").cuda_major == 13


def test_a_bare_cubin_is_read():
    assert targets(SAMPLES / "hopper.cubin") == ["sm_90a"]


def test_a_huge_file_is_stepped_through_not_read(tmp_path):
    size, module = 1 << 36, bytearray(fatbin("sm_80"))
    module[8:16], module[24:32] = (size + 64).to_bytes(8, "little"), size.to_bytes(8, "little")
    with (path := tmp_path / "sparse.fatbin").open("wb") as file:
        file.write(module)
        file.seek(16 + 64 + size)
        file.write(fatbin("sm_90"))
    assert targets(path) == ["sm_80", "sm_90"]


def test_what_cannot_be_read_is_said_plainly(library, tmp_path):
    whole = library.read_bytes()
    contents = {
        b"": "no ELF file",
        b"#!/bin/sh\n": "no ELF file",
        whole[: len(whole) // 2]: "cut short",
        whole[:4] + b"\x01" + whole[5:]: "64-bit",
        whole[:40] + bytes(8) + whole[48:]: "no table of sections",
        whole.replace(VARIANTS[:16], b"\xff" * 16): "damaged",
    }
    for content, problem in contents.items():
        (tmp_path / "file").write_bytes(content)
        assert problem in read_binary(tmp_path / "file").problem
    os.mkfifo(tmp_path / "pipe")
    others = {
        "pipe": "not an ordinary file",
        ".": "folder",
        "absent": "No such file",
        "a\0b": "possible path",
    }
    for name, problem in others.items():
        assert problem in read_binary(tmp_path / name).problem


@settings(max_examples=200, deadline=None)
@given(st.data())
def test_no_damage_makes_the_reader_raise_or_hang(library, data):
    content = bytearray(library.read_bytes())
    headers = [*range(64), *range(content.index(VARIANTS), content.index(VARIANTS) + 80), *range(-1800, 0)]
    for place in data.draw(st.lists(st.sampled_from(headers), min_size=1, max_size=20)):
        content[place] = data.draw(st.sampled_from([0, 1, 127, 255]))
    (damaged := library.with_name("damaged.so")).write_bytes(content)
    assert read_binary(damaged).path == damaged


def test_needed_libraries_are_found_in_the_loaders_order(tmp_path, monkeypatch):
    deep = build(tmp_path / "lib" / "libdeep.so", fatbin("sm_70"))
    middle = build(tmp_path / "lib" / "libmiddle.so", needs=[deep])
    program = build(tmp_path / "train", needs=[middle], program=True, runpath="$ORIGIN/lib")
    rebuilt = build(tmp_path / "rebuilt" / "libdeep.so", fatbin("sm_80"))

    def with_code():
        family = Search().family(program)
        assert not family.missing
        return [binary.path for binary in family.needed if binary.modules]

    assert with_code() == [deep]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rebuilt.parent))
    assert with_code() == [rebuilt]
