import re

from lightning_fastload.cli.demo import compose, graph, images
from lightning_fastload.cli.main import main
from lightning_fastload.models.graph_data import generate_graph
from lightning_fastload.models.image_data import write_shapes


def test_every_backend_learns_and_gets_its_figures(capsys, caplog, monkeypatch):
    # Its data is large only to show the loaders' speed.
    for part in (compose, images):
        monkeypatch.setattr(
            part, "write_shapes", lambda folder, **options: write_shapes(folder, **options | {"size": (96, 72)})
        )
    monkeypatch.setattr(graph, "generate_graph", lambda nodes: generate_graph(nodes // 5))
    caplog.set_level("INFO", "lightning.pytorch")  # Restored afterwards, since the command raises it for good.
    assert main(["demo"]) == 0
    rows = [re.split(r"\s{2,}", line.strip()) for line in capsys.readouterr().out.splitlines()]
    loaders, image_backends, graph_backends = (row[1:] for row in rows if row[0] == "loader")
    assert loaders == ["DataLoader", "recipe="]
    assert image_backends[:2] == ["pytorch", "cpu"]
    assert "cpu" in graph_backends
    assert all(float(cell.rstrip("%")) > 70 for row in rows if row[0] == "accuracy" for cell in row[1:])
    assert all("-" not in row for row in rows if row[0] in ("samples/s", "waiting", "device busy"))
