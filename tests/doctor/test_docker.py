"""The Docker files agree with the project and with each other. Nothing here builds the image."""

import re
from importlib.metadata import metadata
from pathlib import Path

import yaml

PROJECT = Path(__file__).parents[2]
DOCKERFILE = (PROJECT / "docker/Dockerfile").read_text()
ARGUMENTS = dict(re.findall(r"^ARG (\w+)=(.*)", DOCKERFILE, re.MULTILINE))


def test_what_is_copied_exists_and_is_in_the_context():
    copied = {name for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (PROJECT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((PROJECT / name).exists() for name in copied)


def test_the_defaults_agree_on_cuda_and_name_real_extras():
    major = re.fullmatch(r"nvidia/cuda:(\d+)\..*", ARGUMENTS["BASE_IMAGE"])[1]
    extras = set(ARGUMENTS["EXTRAS"].split(","))
    assert f"/cu{major}" in ARGUMENTS["TORCH_INDEX"]
    assert f"dali-cuda{major}0" in extras
    assert extras <= set(metadata("lightning-fastload").get_all("Provides-Extra"))


def test_compose_gives_gpus_and_shared_memory_but_no_write_access_to_the_data():
    service = yaml.safe_load((PROJECT / "docker/compose.yaml").read_text())["services"]["fastload"]
    (devices,) = service["deploy"]["resources"]["reservations"]["devices"]
    assert {"gpu", "compute", "video"} <= set(devices["capabilities"])
    assert service["shm_size"].endswith("gb")
    assert [volume for volume in service["volumes"] if ":/data" in volume] == ["${DATA:-..}:/data:ro"]
    assert set(service["build"]["args"]) == set(ARGUMENTS)
