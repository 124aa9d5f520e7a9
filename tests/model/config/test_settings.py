import pytest

from jupyter_gpushare.model.config.settings import load_settings
from jupyter_gpushare.model.errors import SetupError

TWO_SLOTS = '{\r\n"GpuShare": {"slots_per_gpu": 2}}'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", f"{tmp_path}/near:{tmp_path}/far")

    def write(suffix, text, encoding="utf-8", folder="near"):
        path = tmp_path / folder / f"jupyter_gpushare_config.{suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    ("suffix", "text", "encoding"),
    [
        ("json", TWO_SLOTS, "utf-8"),
        ("json", TWO_SLOTS, "utf-8-sig"),
        ("json", TWO_SLOTS, "utf-16"),
        ("py", "c = get_config()\r\nc.GpuShare.slots_per_gpu = 2\r\n", "utf-8-sig"),
    ],
)
def test_files_as_editors_save_them(write, suffix, text, encoding):
    write(suffix, text, encoding)
    assert load_settings().slots_per_gpu == 2


def test_the_nearer_folder_wins_setting_by_setting(write):
    write("json", TWO_SLOTS)
    write("py", "c.GpuShare.slots_per_gpu = 9\nc.GpuShare.floor_percent = 10", folder="far")
    assert (load_settings().slots_per_gpu, load_settings().floor_percent) == (2, 10)


@pytest.mark.parametrize(
    ("suffix", "text", "complaint"),
    [
        ("json", '{"GpuShare": {"slot_per_gpu": 2}}', "Did you mean slots_per_gpu"),
        ("json", '{"GPUShare": {"slots_per_gpu": 2}}', "Did you mean GpuShare"),
        ("json", '{"GpuShare": {"slots_per_gpu": 0}}', "slots_per_gpu"),
        ("json", '{"GpuShare": {"floor_percent": NaN}}', "floor_percent"),
        ("json", '{"GpuShare": {"preload": "no"}}', "preload"),
        ("json", '{"GpuShare": {', "line 1"),
        ("py", "raise ValueError('first\\nsecond')", "first second"),
        ("json", "[]", "must have the form"),
        ("py", "c.GpuShare.slots_per_gpu = two", "'two' is not defined"),
    ],
)
def test_a_mistake_is_named_with_its_file(write, suffix, text, complaint):
    path = write(suffix, text)
    with pytest.raises(SetupError, match=complaint) as caught:
        load_settings()
    assert str(path) in str(caught.value)
