import math

import pytest

from lightning_fastload.runtime.host.limits import auto_workers, cgroup_cores, cgroup_memory, share_of_cores

SRUN = {"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_CPUS_PER_TASK": "12", "SLURM_CPUS_ON_NODE": "48"}
TORCHRUN_IN_SRUN = {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_CPUS_PER_TASK": "32", "SLURM_CPUS_ON_NODE": "32"}


@pytest.mark.parametrize(
    ("affinity", "quota", "environ", "local_ranks", "expected"),
    [
        pytest.param(128, math.inf, {}, 1, 128, id="whole machine"),
        pytest.param(128, math.inf, {}, 8, 16, id="eight ranks"),
        pytest.param(16, math.inf, {}, 4, 4, id="taskset"),
        pytest.param(128, 6.0, {}, 2, 3, id="container quota"),
        pytest.param(128, 0.5, {}, 4, 1, id="less than a core"),
        pytest.param(12, math.inf, SRUN, 4, 12, id="srun binds each rank"),
        pytest.param(128, math.inf, SRUN, 4, 12, id="srun without binding"),
        pytest.param(32, math.inf, TORCHRUN_IN_SRUN, 4, 8, id="torchrun in one task"),
        pytest.param(128, math.inf, {"SLURM_CPUS_ON_NODE": "10"}, 2, 5, id="sbatch"),
        pytest.param(32, math.inf, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 4, 32, id="mpirun binds each rank"),
    ],
)
def test_share_of_a_machine_with_128_cores(affinity, quota, environ, local_ranks, expected):
    assert share_of_cores(128, affinity, quota, environ, local_ranks) == expected


def test_auto_leaves_the_trainer_a_core_only_when_there_are_enough():
    assert [auto_workers(cores) for cores in (1, 2, 4, 8, 200)] == [1, 2, 4, 7, 32]


def describe(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_tightest_ancestor_limits_a_cgroup_v2(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/box\n",
        "sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/memory.max": "max\n",
        "sys/fs/cgroup/pod/box/memory.max": "4096\n",
    }
    assert (cgroup_cores(describe(tmp_path, files)), cgroup_memory(tmp_path)) == (2.5, 4096)


def test_cgroup_v1_as_docker_mounts_it(tmp_path):
    files = {
        "proc/self/cgroup": "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "8192\n",
    }
    assert (cgroup_cores(describe(tmp_path, files)), cgroup_memory(tmp_path)) == (3, 8192)


def test_no_cgroup_means_no_limit(tmp_path):
    assert cgroup_cores(tmp_path) == cgroup_memory(tmp_path) == math.inf
