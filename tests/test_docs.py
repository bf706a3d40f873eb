"""The docs' examples run, and their tables keep up with the code."""

import os
import re
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from support.makers import write_amass, write_surreal_info
from support.ntu_files import render_rgbd_frame, write_recording
from support.paths import REPOSITORY_ROOT
from support.recording_files import write_bag
from support.release_files import (
    make_msr_depth,
    write_hucenlife,
    write_hucenlife_lists,
    write_lipd_frames,
    write_msr,
    write_pickle,
)
from support.training import TINY_CLIPS, format_flags

import lidarsynth
from lidarsynth.config.scan import ScanSettings
from lidarsynth.config.validation import list_field_names
from lidarsynth.models.settings import TrainSettings
from lidarsynth.shards.records import FIELDS


def read_code_blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY_ROOT / name).read_text(), re.DOTALL)


def run_recipe(run_cli, script, **settings):
    """Run a shell recipe's commands in this process at a tiny size, and count its test scores."""
    listing = f'lidarsynth() {{ echo "RUN $*"; }}; source {REPOSITORY_ROOT}/cli/{script}'
    listed = subprocess.check_output(["bash", "-c", listing], text=True).splitlines()
    commands = [line.split()[1:] for line in listed if line.startswith("RUN")]
    size = TINY_CLIPS["size"] | {"layers": 14}
    tiny_flags = format_flags(TINY_CLIPS | {"steps": 1, "batch": 2, "size": size} | settings)
    extra_flags = {"train": tiny_flags, "register": ["--workers", 1], "import": ["--workers", 1]}
    extra_flags["scan"] = ["--frames", 200]
    outputs = [run_cli(*command, *extra_flags.get(command[0], [])).stdout for command in commands]
    return sum("split test" in output for output in outputs)


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(
        "".join(
            read_code_blocks("docs/python.md", "python")
            + read_code_blocks("docs/format.md", "python")
        ),
        names,
    )
    assert len(names["points"]) > 200
    assert len(names["sizes"]) == 64
    assert len(names["xyz"])


@pytest.mark.parametrize("page", ["predicting", "training"])
def test_the_networks_python_examples_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(read_code_blocks(f"docs/{page}.md", "python")), names)
    assert len(names["parts"] if page == "predicting" else names["batch"]["part"]) >= 8


def test_the_scene_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(read_code_blocks("docs/scenes.md", "python")), names)
    assert 5 <= len(names["boxes"]) <= 20
    assert len(names["first_person"]) == names["sweep"].instances.point_count[0]


def test_the_readme_commands_run(run_cli, tmp_path, smplh_directory):
    write_amass(tmp_path / "assets/amass/KIT/3/walk_poses.npz")
    (tmp_path / "assets/body_models").symlink_to(smplh_directory)
    lines = [line for block in read_code_blocks("README.md", "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line[:11] == "lidarsynth "
    ]
    (tmp_path / "my-ouster.json").write_text(
        '{"beam_altitude_angles": [2, 0, -2, -4], "beam_azimuth_angles": [1, -1, 1, -1]}'
    )
    cloud = lidarsynth.scan_motions("one", frames=1, distance=6)
    lidarsynth.export(cloud.path, "clouds", format="pcd")
    next(Path("clouds").rglob("*.pcd")).rename("person.pcd")
    next(write_bag(tmp_path / "bags", "mcap").glob("*.mcap")).rename("walk.mcap")
    size_flags = {
        "scan": ["--frames", 100],
        "build-flow": ["--frames", 100],
        "train": ["--steps", 2],
    }
    for command in commands:
        flags = ["--frames", 3] if "--people" in command else size_flags.get(command[0], [])
        if command[0] == "view" and "--html" not in command:
            flags = ["--html", "page.html"]
        run_cli(*command, *flags)
    assert len(commands) >= 4
    assert lidarsynth.Dataset("data/amass").infos[0].body == "smplh/male"


def test_the_settings_example_runs(run_cli, tmp_path):
    (tmp_path / "example.yaml").write_text(read_code_blocks("docs/settings.md", "yaml")[0])
    run_cli("scan", "--config", "example.yaml")
    assert {info.sensor for info in lidarsynth.Dataset("data/parts").infos} == {"os1-64", "hdl-32e"}


@pytest.mark.parametrize("recipe", ["paper_parts.sh", "paper_flow.sh"])
def test_the_recipes_run(tmp_path, smplh_directory, recipe):
    write_amass(tmp_path / "amass/KIT/3/walk_poses.npz")
    write_surreal_info(tmp_path / "surreal/01_01_c0001_info.mat")
    directories = ["amass", *(["surreal"] if "flow" in recipe else []), smplh_directory]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [REPOSITORY_ROOT / "cli" / recipe, *directories, "--frames", "99", "--out", "out"]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert len(lidarsynth.Dataset(tmp_path / "out").frames) == 99


@pytest.mark.parametrize("table", [1, 2, 3, 4])
def test_the_unipvu_recipes_run(run_cli, tmp_path, table):
    if table == 2:
        for split in ("train", "test"):
            frames = [
                f for name in "ab" for f in write_lipd_frames(tmp_path / "in", split + name, 5)[0]
            ]
            write_pickle(tmp_path / f"in/LIPD_{split}.pkl", frames)
    else:
        write_hucenlife_lists(tmp_path / "in", ["a", "b"], ["c"])
        for name in "abc":
            actions = {"ann": "strolling", "bob": "toting a sack"}
            write_hucenlife(tmp_path / "in", name, actions, scan_count=6, annotation_stride=5)
    assert run_recipe(run_cli, f"unipvu_table{table}.sh in") == (1, 2, 11, 8)[table - 1]


def test_the_order_recipes_run(run_cli, tmp_path):
    rgbd_frames = [render_rgbd_frame(frame) for frame in range(3)]
    for performer, action in product((1, 5, 3), (1, 2)):
        name = f"S001C003P{performer:03}R001A{action:03}"
        write_recording(tmp_path / "ntu", rgbd_frames, name, video=(performer, action) == (1, 1))
        write_msr(
            tmp_path / f"msr/a{action:02}_s{performer * 2:02}_e01_sdepth.bin", make_msr_depth()
        )
    scripts = ("order_table1.sh ntu", "order_table2.sh", "order_table3.sh msr", "order_table4.sh")
    assert [run_recipe(run_cli, script, frames=1) for script in scripts] == [2, 2, 8, 6]
    assert run_recipe(run_cli, "order_msr.sh msr") == 4


def test_every_training_setting_is_documented():
    pages = "".join(
        (REPOSITORY_ROOT / f"docs/{name}.md").read_text()
        for name in ("training", "actions", "order")
    )
    names = set(list_field_names(TrainSettings)) - {"task", "size"}
    assert [name for name in names if f"`{name}`" not in pages] == []


def test_every_setting_and_field_is_documented():
    pages = ("settings", "scenes", "environments", "people", "realism")
    settings = "".join((REPOSITORY_ROOT / f"docs/{page}.md").read_text() for page in pages)
    fields = (REPOSITORY_ROOT / "docs/format.md").read_text()
    names = list_field_names(ScanSettings)
    leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    assert [name for name in leaves if f"`{name}`" not in settings] == []
    assert [name for name in FIELDS if f"{name.split('/')[1]}`" not in fields] == []


def test_links_between_pages_resolve():
    for page in [
        *REPOSITORY_ROOT.glob("docs/*.md"),
        *REPOSITORY_ROOT.glob("models/*.md"),
        REPOSITORY_ROOT / "README.md",
        REPOSITORY_ROOT / "assets/README.md",
    ]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                text = file.read_text().lower().replace("-", " ")
                assert f"# {anchor.replace('-', ' ')}\n" in text, (page, anchor)
