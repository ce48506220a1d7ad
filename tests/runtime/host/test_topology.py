import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lightning_fastload import FastloadWarning, ImageDataModule, ImageRecipe
from lightning_fastload.runtime.host.topology import (
    Core,
    node_of_pci_device,
    pin_worker,
    place_workers,
    read_cores,
    share_cores,
)


def machine(sockets, cores, threads):
    """Numbered as Linux does on x86: all first threads, then all second threads."""
    total = sockets * cores
    return [Core(core // cores, tuple(range(core, total * threads, total))) for core in range(total)]


def cpus_of(placed):
    return [cpu for (cpu,) in placed]


def test_reads_what_sysfs_describes(tmp_path):
    described = machine(2, 3, 2)
    for core in described:
        for cpu in core.cpus:
            folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}"
            (folder / f"node{core.node}").mkdir(parents=True)
            (folder / "topology").mkdir()
            (folder / "topology/thread_siblings_list").write_text(",".join(map(str, core.cpus)) + "\n")
    assert read_cores(range(12), tmp_path) == described
    assert read_cores([10, 1, 7], tmp_path) == [Core(0, (1, 7)), Core(1, (10,))]
    assert read_cores([0, 1], tmp_path / "no sysfs") == [Core(0, (0,)), Core(0, (1,))]


@pytest.mark.parametrize(("text", "node"), [("1\n", 1), ("-1\n", None)])
def test_reads_the_node_of_a_device(tmp_path, text, node):
    folder = tmp_path / "sys/bus/pci/devices/0000:3b:00.0"
    folder.mkdir(parents=True)
    (folder / "numa_node").write_text(text)
    assert node_of_pci_device("0000:3b:00.0", tmp_path) == node


@pytest.mark.parametrize("shape", [(1, 4, 1), (1, 8, 2), (2, 12, 2), (2, 40, 2)])
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_cores_come_before_second_threads_and_the_trainers_core_last(shape, ranks):
    shares = share_cores(machine(*shape), [None] * ranks)
    taken = [core for share in shares for core in share]
    assert sorted(taken) == machine(*shape)
    for trainer, *others in shares:
        assert ranks == 1 or {core.node for core in others} <= {trainer.node}
        cpus = cpus_of(place_workers([trainer, *others], (len(others) + 1) * shape[2]))
        assert cpus[: len(others)] == [core.cpus[0] for core in others]
        assert set(cpus[-shape[2] :]) == set(trainer.cpus)
        assert len(set(cpus)) == len(cpus)


def test_each_rank_gets_the_node_of_its_gpu():
    nodes = [1, 1, 0, 0, 1, 1, 0, 0]
    shares = share_cores(machine(2, 40, 2), nodes)
    assert [[core.node for core in share] for share in shares] == [[node] * 10 for node in nodes]
    assert len({core for share in shares for core in share}) == 80


def test_ranks_whose_gpus_share_a_node_split_it_fairly_and_spill_over():
    shares = share_cores(machine(2, 4, 1), [1, 1])
    assert [[core.node for core in share] for share in shares] == [[1, 1, 0, 0]] * 2
    assert not set(shares[0]) & set(shares[1])


def test_more_ranks_or_workers_than_cpus_share_them_evenly():
    assert share_cores(machine(1, 2, 1), [None] * 3) == [[Core(0, (0,))], [Core(0, (1,))], [Core(0, (0,))]]
    assert cpus_of(place_workers(machine(1, 2, 1), 4)) == [1, 0, 1, 0]


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_workers_are_really_pinned_and_the_trainer_is_not(photos, backend):
    before = os.sched_getaffinity(0)
    data = ImageDataModule(photos, backend=backend, recipe=ImageRecipe(16), num_workers=1, pin_workers=True)
    loader = data.train_dataloader()
    next(iter(loader))
    (worker,) = loader.telemetry.worker_pids()
    assert [tuple(os.sched_getaffinity(worker))] == place_workers(read_cores(), 1)
    assert os.sched_getaffinity(0) == before
    data.teardown()


def test_pinning_without_workers_gets_a_warning(photos):
    with pytest.warns(FastloadWarning, match="pin_workers has no effect"):
        ImageDataModule(photos, num_workers=0, pin_workers=True)


def test_threads_beyond_the_number_of_workers_share_their_cpus():
    cpu = min(os.sched_getaffinity(0))
    with ThreadPoolExecutor(1, initializer=pin_worker, initargs=([(cpu,)], 2, 3)) as thread:
        assert thread.submit(os.sched_getaffinity, 0).result() == {cpu}
