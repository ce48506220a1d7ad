import base64
import json
import re
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from lightning_fastload import LoaderMonitor
from lightning_fastload.cli.main import main
from lightning_fastload.monitor.output import record

STORED = Path(__file__).parents[1] / "monitor" / "stored" / "v1"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        images = [base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")) for address in self.addresses]
        self.charts = [" ".join(ElementTree.fromstring(image).itertext()) for image in images]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def slow_batches(count):
    for _ in range(count):
        time.sleep(0.002)
        yield torch.zeros(4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "baseline"
    monitor = LoaderMonitor(folder, verbose=False)
    for _ in range(2):
        list(monitor.watch(slow_batches(30)))
        list(monitor.watch(slow_batches(1), stage="val"))
    return folder


def altered(run, folder, change):
    content = json.loads((run / "record.json").read_text())
    change(content)
    folder.mkdir(parents=True)
    (folder / "record.json").write_text(json.dumps(content))
    return folder


def report(tmp_path, *runs):
    assert main(["report", *map(str, runs), "-o", str(tmp_path / "out" / "page.html")]) == 0
    return Page(tmp_path / "out" / "page.html")


def test_the_page_is_self_contained_and_begins_with_the_verdict(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["report", str(run)]) == 0
    page = Page(tmp_path / "report.html")
    summary = record.read_records(run)[0].passes[2].verdict.findings[0].summary
    places = [page.text.index(text) for text in (summary, "Time per epoch: train", "Waits after", "Batches ")]
    assert places == sorted(places)
    assert "side by side" not in page.text
    assert len(page.charts) == 4
    assert all(address.startswith("data:") for address in page.addresses)
    assert not {"script", "link", "iframe"} & page.tags


def test_a_record_of_version_1_is_shown(tmp_path):
    page = report(tmp_path, STORED)
    for text in ("Rank 1 holds the others up.", "at most 5.00x", "80.0%", "Batches 1 to 2 of train, epoch 7, rank 1"):
        assert text in page.text
    assert "worker 0" in page.charts[-1]


def test_runs_stand_side_by_side_and_names_stay_text(run, tmp_path):
    name = "<script>&amp; $\\x$ 数\x01"

    def rename(content):
        for entry in content["passes"]:
            entry["stage"] = "<i>stage"
            entry["ranks"][0]["setting"]["loader"] = "<iframe>"
            entry["verdict"]["findings"][0]["evidence"] = "{{ 6 * 7 }} <u>"

    twin = altered(run, tmp_path / "other" / "baseline", lambda content: None)
    page = report(tmp_path, run, altered(run, tmp_path / name, rename), twin / "record.json")
    assert not {"script", "iframe", "i", "u"} & page.tags
    assert all(text in page.text for text in (name, "<iframe>", "{{ 6 * 7 }} <u>", "other/baseline", "side by side"))
    assert name[:-1] in page.charts[0]


def test_a_tuning_is_shown_beside_a_run_and_its_source_lines_stay_text(tmp_path):
    content = json.loads((STORED.with_name("v2") / "tuning.json").read_text())
    tuning, marked_up = content["tuning"], "<script>{{ 6 * 7 }}</script> & <i>"
    tuning["hot_spots"][0] |= {name: f"{name} {marked_up}" for name in ("name", "location", "source")}
    tuning["table"][1][0], tuning["conclusions"], tuning["suggestions"] = marked_up, [marked_up], [[marked_up] * 2]
    (tmp_path / "tuning.json").write_text(json.dumps(content))
    beside = report(tmp_path, STORED.with_name("v2"), tmp_path / "tuning.json")
    for page in (report(tmp_path, tmp_path / "tuning.json"), beside):
        assert not {"script", "i"} & page.tags
        assert (page.text.count(marked_up), "75%" in page.text, "waiting" in page.text) == (7, True, True)
    assert "Making a batch in train, epoch 7" in beside.text


def test_a_long_run_on_several_ranks(run, tmp_path):
    def lengthen(content):
        first = content["passes"][0]
        first["ranks"].append(first["ranks"][0] | {"rank": 1})
        content["passes"] = [first | {"epoch": epoch} for epoch in range(1000)]

    page = report(tmp_path, altered(run, tmp_path / "long", lengthen))
    assert "means of 10" in page.charts[0]
    assert "Ranks in train, epoch 999" in page.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_that_an_editor_saved_again(encoding, run, tmp_path):
    text = json.dumps(json.loads((run / "record.json").read_text()), indent=2)
    (tmp_path / "saved.json").write_text(text, encoding=encoding, newline="\r\n")
    assert record.read_records(tmp_path / "saved.json")[0].passes == record.read_records(run)[0].passes


def refusal(capsys, tmp_path, *arguments):
    assert main(["report", "-o", str(tmp_path / "page.html"), *map(str, arguments)]) == 1
    assert not (tmp_path / "page.html").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(version=3), "version 3.*Upgrade"),
        (lambda content: content.update(tuning={"table": [["a"], []]}), "damaged"),
        (lambda content: content.pop("format"), "not a record"),
        (lambda content: content.update(passes=[]), "damaged"),
        (lambda content: content["passes"][0].pop("ranks"), "damaged: 'ranks' is missing"),
        (lambda content: content["passes"][0]["figures"].update(x=float("nan")), "damaged: 'nan'"),
        (lambda content: content["passes"][0]["ranks"][0].update(waits=[[0, 1, 1]]), "damaged"),
        (lambda content: content["timelines"][0]["events"].append([1]), "damaged"),
    ],
)
def test_a_bad_record_is_named(change, message, run, tmp_path, capsys):
    assert re.search(f"record.json.*{message}", refusal(capsys, tmp_path, altered(run, tmp_path / "bad", change)))


def test_bad_paths_are_named(run, tmp_path, capsys, monkeypatch):
    before = (run / "record.json").read_bytes()
    (tmp_path / "cut.json").write_bytes(before[:100])
    assert "missing: No such file" in refusal(capsys, tmp_path, tmp_path / "missing")
    assert "has no record.json" in refusal(capsys, tmp_path, tmp_path)
    assert "not valid JSON" in refusal(capsys, tmp_path, tmp_path / "cut.json")
    assert "Perfetto" in refusal(capsys, tmp_path, run / "trace.json")
    assert "Cannot write" in refusal(capsys, tmp_path, run, "-o", tmp_path / "cut.json" / "page.html")
    assert "looks like a record" in refusal(capsys, tmp_path, run, "-o", run / "record.json")
    assert (run / "record.json").read_bytes() == before
    monkeypatch.setattr(record, "LARGEST_BYTES", 100)
    assert "the limit for a record" in refusal(capsys, tmp_path, run)
