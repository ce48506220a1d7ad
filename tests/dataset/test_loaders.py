"""Ordinary Datasets and loaders give the same batches through us as through their DataLoader."""

import shutil
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    get_worker_info,
)

from lightning_fastload import DatasetDataModule, FastloadError, FastloadWarning, import_dgl
from tests.support.datasets import InHdf5, Ragged, Windows
from tests.support.samplers import ByEpoch

NUMBERS = np.random.default_rng(0).normal(size=(41, 3)).astype(np.float32)
TEXTS = [" ".join(["the", "quick", "brown", "fox", "jumps"][: 1 + number % 5]) for number in range(13)]


def image_folder(photos, **_):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    return DataLoader(ImageFolder(photos / "train", v2.Compose([v2.Resize((9, 7)), v2.PILToTensor()])), 7)


def detection(photos, **_):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    return DataLoader(
        ImageFolder(photos / "val", v2.ToImage()), 3, collate_fn=lambda samples: tuple(zip(*samples, strict=True))
    )


def texts():
    import datasets

    return datasets.Dataset.from_dict({"text": TEXTS, "label": [number % 2 for number in range(len(TEXTS))]})


def tokenised(**_):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["[PAD]", "[UNK]", "the", "fox"])}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    dataset = texts().map(lambda row: tokenizer(row["text"]), remove_columns="text")
    return DataLoader(dataset, 4, collate_fn=DataCollatorWithPadding(tokenizer))


def fetched_by_batch(**_):
    dataset = texts().with_format("torch")
    return DataLoader(dataset, None, sampler=BatchSampler(SequentialSampler(dataset), 5, drop_last=False))


def molecules(tmp_path, real_data, **_):
    from torch_geometric.datasets import TUDataset
    from torch_geometric.loader import DataLoader

    shutil.copytree(real_data / "mutag", tmp_path / "MUTAG" / "raw")
    return DataLoader(TUDataset(tmp_path, "MUTAG")[20:], 32, follow_batch=["edge_attr"])


def dgl_graphs(**_):
    dgl = import_dgl()
    graphs = [dgl.rand_graph(3 + number, 9) for number in range(9)]
    for graph in graphs:
        graph.ndata["x"] = torch.rand(graph.num_nodes(), 2)
    return dgl.dataloading.GraphDataLoader(list(zip(graphs, range(9), strict=True)), batch_size=4)


def hdf5(tmp_path, **_):
    import h5py

    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["rows"] = NUMBERS
    return DataLoader(InHdf5(tmp_path / "rows.h5", len(NUMBERS)), 8, drop_last=True)


def memory_map(tmp_path, **_):
    np.save(tmp_path / "rows.npy", NUMBERS)
    return DataLoader(np.load(tmp_path / "rows.npy", "r")[::2], 6, collate_fn=np.stack)


def sliding_windows(**_):
    return DataLoader(Windows(NUMBERS, 5), 6, sampler=ByEpoch(30))


class Pair(NamedTuple):
    name: str
    values: dict


def nested(**_):
    return DataLoader([Pair(f"row {n}", {"x": row, "y": [n, n / 2]}) for n, row in enumerate(NUMBERS)], 10)


def joined(**_):
    rows = TensorDataset(torch.from_numpy(NUMBERS), torch.arange(len(NUMBERS)))
    dataset = ConcatDataset([Subset(rows, [5, 3, 1]), rows])
    return DataLoader(dataset, 9, sampler=RandomSampler(dataset, True, 30, torch.Generator().manual_seed(2)))


def whole_batches(**_):
    return DataLoader(Ragged(9), batch_sampler=[[8, 1], [0], [2, 2, 5]], collate_fn=list)


def unbatched(**_):
    return DataLoader([{"rows": NUMBERS[:count], "count": count} for count in (3, 1, 4)], batch_size=None)


def plain(value):
    """Something that `==` compares whole, with the types."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, value.tolist()
    if hasattr(value, "batch_num_nodes"):
        return type(value), plain([value.batch_num_nodes(), value.edges(), dict(value.ndata)])
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return type(value).__name__, {name: plain(value[name]) for name in value.keys()}  # noqa: SIM118
    return (type(value), [plain(each) for each in value]) if isinstance(value, list | tuple) else value


ORDINARY = [
    *(image_folder, detection, tokenised, fetched_by_batch, hdf5, memory_map, sliding_windows),
    *(nested, joined, whole_batches, unbatched),
    pytest.param(molecules, marks=pytest.mark.real_data),
    pytest.param(dgl_graphs, marks=pytest.mark.dgl),
]


@pytest.fixture
def surroundings(photos, tmp_path, real_data):
    return {"photos": photos, "tmp_path": tmp_path, "real_data": real_data}


@pytest.mark.parametrize("make", ORDINARY)
def test_the_batches_are_those_of_the_dataloader(make, surroundings):
    loader = make(**surroundings)
    data = DatasetDataModule(loader, seed=0)
    ours = data.train_dataloader()
    assert len(ours) == len(loader)
    assert plain(list(ours)) == plain(list(loader))


@pytest.mark.dgl
@pytest.mark.real_data
@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_also_through_workers(backend, surroundings):
    makers = [getattr(each, "values", [each])[0] for each in ORDINARY]
    loaders = {f"test_{make.__name__}": make(**surroundings) for make in makers}
    data = DatasetDataModule(loaders, backend=backend, num_workers=1)  # All splits share the worker.
    with pytest.warns(FastloadWarning, match="test_hdf5 DataLoader has drop_last=True.*leave out 1 of 41"):
        ours = data.test_dataloader()
    for split, loader in zip(data.splits, ours, strict=True):
        assert plain(list(loader)) == plain(list(loaders[split])), split
    data.teardown()


def seen(source, split="train", **options):
    return [batch.tolist() for batch in getattr(DatasetDataModule(source, **options), f"{split}_dataloader")()]


TEN = range(10)


def test_shuffling_follows_the_loaders_generator_or_else_our_seed():
    def shuffled(generator_seed, **options):
        generator = generator_seed and torch.Generator().manual_seed(generator_seed)
        (order,) = seen(DataLoader(TEN, 10, shuffle=True, generator=generator), **options)
        assert sorted(order) == list(TEN) != order
        return order

    assert shuffled(1) == shuffled(1) != shuffled(2)
    assert shuffled(1, seed=5) == shuffled(2, seed=5) == shuffled(None, seed=5)


@pytest.mark.parametrize(
    ("loader", "options", "expected"),
    [
        (DataLoader(TEN, 4, shuffle=True), {"batch_size": 32, "shuffle": False}, [list(TEN)]),
        (DataLoader(TEN, 6, drop_last=True), {"drop_last": False, "collate_fn": np.max}, [5, 9]),
        (DataLoader(TEN, 2, sampler=[0]), {"sampler": [7, 8, 9]}, [[7, 8], [9]]),
        (DataLoader(TEN, 2), {"batch_sampler": [[7, 8, 9]]}, [[7, 8, 9]]),
        (DataLoader(TEN, batch_sampler=BatchSampler([3, 2, 1], 1, False)), {"batch_size": 2}, [[3, 2], [1]]),
        (DataLoader(TEN, None), {"batch_size": 6}, [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]),
        (DataLoader(TEN, 5), {"sample_weights": np.eye(10)[3]}, [[3] * 5] * 2),
        (DataLoader(TEN, 10, sampler=DistributedSampler(TEN, 1, 0)), {"shuffle": False}, [list(TEN)]),
        (DataLoader(TEN, 2), {"lengths": [1] * 9 + [9], "max_tokens": 9}, [[9], list(range(9))]),
    ],
)
def test_our_own_arguments_win(loader, options, expected):
    assert seen(loader, seed=0, **options) == expected


def test_each_evaluation_keeps_its_loaders_settings_unless_ours_are_given():
    source = {"train": DataLoader(TEN, 2), "val": DataLoader(TEN, 7), "test": TEN, "predict": DataLoader(NUMBERS, None)}

    def sizes(**options):
        return [len(seen(source, split, num_workers=0, **options)[0]) for split in ("val", "test", "predict")]

    assert sizes() == [7, 2, 3]
    assert sizes(batch_size=5) == [5, 5, 3]
    assert sizes(batch_size=5, eval_batch_size=4) == [4, 4, 4]


@pytest.mark.parametrize(
    ("loader", "options"),
    [
        (DataLoader(TEN, 3, sampler=SubsetRandomSampler([4])), {"shuffle": True}),
        (DataLoader(TEN, batch_sampler=[[4]]), {"batch_size": 3}),
    ],
)
def test_an_argument_that_would_undo_a_sampler_has_no_effect_and_says_so(loader, options):
    with pytest.warns(FastloadWarning, match="has no effect on the train split"):
        assert seen(loader, seed=0, **options) == [[4]]


@pytest.mark.parametrize(
    ("loader", "options", "message"),
    [
        (DataLoader(TEN, sampler=[1]), {"sample_weights": [1] * 10}, "sampler and sample_weights both"),
        (DataLoader(TEN, sampler=[1]), {"val_split": 0.5}, "sampler counts all samples"),
        (DataLoader(TEN, batch_sampler=[[1]]), {"lengths": TEN}, "makes its batches"),
        (DataLoader(TEN, batch_sampler=[[1]]), {"sampler": [1]}, "has a batch sampler"),
        (DataLoader(TEN, None, collate_fn=str), {"batch_size": 2}, "takes single samples"),
        ({"val": DataLoader(TEN, sampler=[10])}, {}, "The val sampler yields the index 10"),
        ({"val": TEN}, {"sampler": [1]}, "are for the train split"),
    ],
)
def test_what_cannot_go_together_is_refused(loader, options, message):
    with pytest.raises(FastloadError, match=message):
        DatasetDataModule(loader, **options).setup("validate" if isinstance(loader, dict) else "fit")


class Marked(list):
    mark = None

    def __getitem__(self, index):
        return self.mark


def mark(worker):
    get_worker_info().dataset.mark = f"worker {worker}"


def test_the_loaders_workers_and_their_init_function_carry_over():
    data = DatasetDataModule(DataLoader(Marked([0]), None, num_workers=1, worker_init_fn=mark), backend="pytorch")
    assert (data.num_workers, list(data.train_dataloader())) == (1, ["worker 0"])
