import csv
import io
import json
from html.parser import HTMLParser

import pytest

from jupyter_gpushare import GpushareError
from jupyter_gpushare.profiling.records import MatrixRecording, Recording
from jupyter_gpushare.profiling.report.matrix import Matrix
from jupyter_gpushare.profiling.report.result import Profile, recording_of
from tests.profiling.recordings import block, recording, series

MARKUP = '"><img src=x onerror=alert(1)>'
PLAIN = recording({"compute": (2, 0.5), "launch": (1.5, 0.75)})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_json_reads_back_to_the_same_recording(tmp_path):
    (path := tmp_path / "saved.json").write_text(Profile(PLAIN).as_json())
    document = json.loads(path.read_text())
    assert recording_of(path) == PLAIN
    assert (document["format"], document["version"]) == ("gpushare-profile", 1)
    assert document["series"]["blocks"][0]["runs"][0] == [100, 0.1]
    assert document["summary"]["neighbours"]["launch"]["kept"] == 0.75


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[]",
        '{"format": "gpushare-profile", "version": 2}',
        '{"format": "gpushare-profile", "version": 1}',
    ],
)
def test_another_file_is_refused_in_two_lines(tmp_path, text):
    if text is not None:
        (tmp_path / "file").write_text(text)
    with pytest.raises(GpushareError, match=r"\ANo profile can be read: .*\n.*\Z"):
        recording_of(tmp_path / "file")


def test_the_table_has_a_row_for_each_run_with_the_hardware():
    rows = list(csv.DictReader(io.StringIO(Profile(PLAIN).as_csv())))
    assert [row["neighbour"] for row in rows] == [""] * 6 + ["compute"] * 6 + ["launch"] * 6
    assert [rows[6][name] for name in ("began", "seconds", "gpu", "driver")] == ["0.6", "0.2", "Card", ""]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_spreadsheet_finds_no_formula(name, separator):
    text = Profile(recording({name: (2, 0.5)}, name, gpu=name)).as_csv()
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_the_trace_puts_each_run_inside_its_neighbours_span():
    spans = [event for event in json.loads(Profile(PLAIN).as_trace())["traceEvents"] if event["ph"] == "X"]
    [outer] = [span for span in spans if span["name"] == "compute"]
    inner = [span for span in spans if span["name"] == "beside compute"]
    assert (outer["ts"], outer["dur"], outer["args"]) == (600_000, 1_200_000, {"before": 1000, "during": 500})
    assert [(span["ts"], span["dur"]) for span in inner] == [
        (600_000 + 200_000 * n, 200_000) for n in range(6)
    ]


@pytest.mark.parametrize("beside", [(2, 2, 2), (1, 2, 9)], ids=["measured", "noisy"])
def test_names_stay_text_in_the_charts(beside):
    measured = series(block(None, 1, 1, 1), block(MARKUP, *beside, disturbance=MARKUP), name=MARKUP)
    machine = {"gpu": MARKUP}
    for result in (
        Profile(Recording(machine, measured, PLAIN.evidence, notes=(MARKUP,))),
        Matrix(MatrixRecording(machine, (measured,), (MARKUP,))),
    ):
        page = Page(result._repr_html_())
        assert MARKUP in page.text
        assert page.tags <= {"div", "table", "thead", "tbody", "tr", "th", "td", "pre"}


def test_a_noisy_cell_shows_a_statement_and_no_figure():
    noisy = Profile(Recording({}, series(block(None, 1, 1, 5), block("compute", 2, 2, 2)), PLAIN.evidence))
    for shown in (repr(noisy), Page(noisy._repr_html_()).text):
        assert "too noisy to measure" in shown
        assert not any(character.isdigit() for character in shown)
