"""The cache of validated motion files."""

import pytest
from support.bvh_files import write_bvh
from support.makers import write_amass

from lidarsynth.config.scan import ScanSettings
from lidarsynth.motion import sources
from lidarsynth.scan.online_motions import index_sources


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("LIDARSYNTH_CACHE", str(tmp_path / "cache"))
    for subject in (1, 3):
        write_bvh(tmp_path / "bvh" / f"{subject:02d}_01.bvh")
    write_amass(tmp_path / "amass" / "Set" / "s2" / "walk_poses.npz")
    return ScanSettings(bvh=tmp_path / "bvh", amass=tmp_path / "amass")


def test_a_second_index_is_equal_and_reads_no_motion(settings, monkeypatch):
    expected = index_sources(settings)
    monkeypatch.delattr(sources, "_read_motion")
    assert len(expected["all"]) == 3
    assert index_sources(settings) == expected


def test_modified_added_and_removed_files_are_indexed_again(settings, tmp_path):
    index_sources(settings)
    write_bvh(tmp_path / "bvh" / "01_01.bvh", frames=241)
    write_bvh(tmp_path / "bvh" / "04_01.bvh", frames=121)
    (tmp_path / "bvh" / "03_01.bvh").unlink()
    ends = {item.name: item.end for item in index_sources(settings)["all"] if item.kind == "bvh"}
    assert ends == {"01_01.bvh": 2.0, "04_01.bvh": 1.0}


def test_a_rate_override_applies_to_cached_files(settings):
    index_sources(settings)
    settings = settings.model_copy(update={"rate_overrides": {"03_01.bvh": 60.0}})
    assert [source.rate for source in index_sources(settings)["val"]] == [60]


def test_an_invalid_file_is_reported_in_every_run(settings, tmp_path, caplog):
    (tmp_path / "bvh" / "05_01.bvh").write_text("HIERARCHY")
    index_sources(settings)
    index_sources(settings)
    assert caplog.text.count("05_01.bvh") == 2


def test_a_truncated_cache_is_rebuilt(settings, tmp_path):
    expected = index_sources(settings)
    (path,) = (tmp_path / "cache" / "motions").iterdir()
    content = path.read_bytes()
    path.write_bytes(content[:50])
    assert index_sources(settings) == expected
    assert path.read_bytes() == content


def test_an_unwritable_cache_only_logs_a_warning(settings, tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert len(index_sources(settings)["all"]) == 3
    assert "LIDARSYNTH_CACHE" in caplog.text
