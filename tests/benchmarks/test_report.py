import json
import re
from xml.etree import ElementTree

import pytest

from benchmarks.interference import chart, report
from benchmarks.interference.figures import Window
from benchmarks.interference.results import BackgroundAlone, BackgroundRun, GroupRun, Results
from jupyter_gpushare.model.errors import UsageError


@pytest.fixture
def results():
    """Sharing doubles the cell's time, so that it is busy 40% of the time, and halves the step rate."""
    shared = BackgroundRun([20, 22, 24, 26], {"infer": Window(20.5, 25.5, [1, 1])})
    return Results(
        machine={"GPU": "Test card"},
        options={},
        foregrounds_alone={"infer": Window(0, 4, [0.5, 0.5])},
        backgrounds_alone={"resnet": BackgroundAlone([10, 11, 12, 13], Window(10.5, 12.5, []))},
        shared={"time-slicing": {"resnet": shared}, "gpushare": {"resnet": shared}},
        skipped={"mps": "No control program."},
    )


def test_the_report_has_each_pair_and_judges_only_gpushare(results):
    text = report.render(results)
    assert "| gpushare | infer + resnet | 2.00 | 2.00 | 0.50 | 0.83 | 0.40 | 2 |" in text
    assert "GPU: Test card" in text
    assert "mps: skipped. No control program." in text
    assert re.findall(r"^\| (\S+), tolerance ", text, re.MULTILINE) == ["gpushare"]


def test_the_json_has_the_samples_and_the_figures(results, tmp_path):
    results.save(tmp_path / "run.json")
    document = json.loads((tmp_path / "run.json").read_text())
    assert document["shared"]["gpushare"]["resnet"]["windows"]["infer"]["cell_seconds"] == [1, 1]
    assert document["figures"]["gpushare"]["geometric_means"]["kept"] == pytest.approx(0.5)


def test_a_group_adds_up_its_backgrounds_and_a_copy_has_its_originals_pace(results):
    steps = {"resnet": [0, 4, 8, 12], "resnet#2": [0, 10, 20]}
    results.groups["gpushare"] = GroupRun(steps, {"infer": Window(0, 10, [1, 2], [3, 8])})
    text = report.render(results)
    assert "| gpushare | resnet 0.25, resnet#2 0.10 | 0.35 | 0.30 | 0.50 |" in text
    assert "| gpushare | infer | 3.00 | 3.90 | 2 |" in text


def test_a_saved_run_is_read_back_whole(results, tmp_path):
    results.save(tmp_path / "run.json")
    assert Results.load(tmp_path / "run.json") == results
    (tmp_path / "other.json").write_text("{}")
    for name in ("other.json", "missing.json"):
        with pytest.raises(UsageError, match=f"{name} cannot be replayed"):
            Results.load(tmp_path / name)


def test_the_chart_puts_each_figure_on_its_tick(results):
    results.machine["GPU"] = "A <&> card"
    picture = ElementTree.fromstring(chart.draw(results))
    labels = {text.text: float(text.get("x")) for text in picture.findall("{*}text")}
    assert {"A <&> card", "infer + resnet", "gpushare, with default settings"} <= labels.keys()
    dots = [float(dot.get("cx")) for dot in picture.findall("{*}g/{*}circle")]
    assert dots == [labels["2\u00d7"], labels["50%"]] * 2
