import csv
import shutil

import pytest
import torch

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe, Manifest, PredictionWriter
from tests.support.kinds import IMAGES, every_kind
from tests.support.trainers import Recorder, quiet_trainer


class Predicts(Recorder):
    def predict_step(self, batch, batch_idx):
        return self.note(batch)


def favour_id(kind):
    return lambda batch: 2.0 * torch.eye(3)[torch.tensor(kind.ids(batch)) % 3] + torch.tensor([0.2, 0.1, 0.0])


def predict(data, logits, path, **options):
    quiet_trainer(callbacks=[PredictionWriter(path, **options)]).predict(Predicts(logits), datamodule=data)
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def images(source, **options):
    return ImageDataModule(source, recipe=ImageRecipe(8), batch_size=4, num_workers=0, **options)


@every_kind
def test_one_row_per_sample_in_index_order(kind, photos, tmp_path):
    header, *rows = predict(kind.build(photos), favour_id(kind), tmp_path / "new" / "out.csv", top_k=2)
    assert header == [{"dataset": "id", "graph": "node"}.get(kind.name, "path"), "label", "score", "label_2", "score_2"]
    paths = sorted(map(str, (kind.root(photos) / "val").rglob("*.*")))
    names, classes = (paths, ["cat", "dog", "owl"]) if kind.has_files else (list(map(str, range(14))), "012")
    assert [row[:2] for row in rows[:14]] == [[name, classes[index % 3]] for index, name in enumerate(names)]
    expected = torch.tensor([2.2, 0.1, 0.0]).softmax(0)
    assert (float(rows[0][2]), rows[0][3], float(rows[0][4])) == (
        pytest.approx(expected[0]),
        classes[1],
        pytest.approx(expected[1]),
    )


def test_text_stays_text_and_a_skipped_file_shifts_nothing(photos, tmp_path):
    folder = shutil.copytree(photos / "val" / "cat", tmp_path / "new")
    (folder / "003.jpg").write_bytes(b"")
    data = images({"predict": folder}, classes=["=1+1", 'a,"b"\nc', "@Größe"], on_error="skip")
    _, *rows = predict(data, favour_id(IMAGES), tmp_path / "out.csv")
    assert [(row[0][-7:], row[1]) for row in rows] == [
        ("000.jpg", "'=1+1"),
        ("006.jpg", "'@Größe"),
        ("009.jpg", "'=1+1"),
        ("012.jpg", 'a,"b"\nc'),
    ]
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_several_labels(photos, tmp_path):
    (tmp_path / "list.csv").write_text("path,label\ncat/000.jpg,wet|old\ncat/003.jpg,tame\n")
    data = images(Manifest(tmp_path / "list.csv", root=photos / "val", label_separator="|"))
    header, *rows = predict(data, lambda batch: torch.tensor([[3.0, -3, 1], [-1, -1, -1]]), tmp_path / "out.csv")
    assert header == ["path", "label", "score_old", "score_tame", "score_wet"]
    assert [row[1] for row in rows] == ["old|wet", ""]
    assert float(rows[0][2]) == pytest.approx(0.952574)


def test_an_unwritable_path_is_refused_before_the_first_batch(photos, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FastloadError, match=r"cannot write .*file/out\.csv"):
        predict(IMAGES.build(photos), lambda batch: pytest.fail("predicted"), tmp_path / "file" / "out.csv")


@pytest.mark.parametrize("output", [torch.zeros(4, 7), {"logits": 1}])
def test_anything_but_logits_is_refused(photos, tmp_path, output):
    with pytest.raises(FastloadError, match=r"logits of shape \(4, 3\)"):
        predict(IMAGES.build(photos), lambda batch: output, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == []
