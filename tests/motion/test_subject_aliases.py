"""CMU subjects that are copies of others."""

import pytest
from support.bvh_files import write_bvh

from lidarsynth.config.scan import ScanSettings
from lidarsynth.scan.online_motions import index_sources


@pytest.mark.parametrize("numbers", [(63, 64), (70, 73, 123), (83, 122), (106, 141)])
def test_copies_of_a_subject_are_in_one_split(tmp_path, numbers):
    for number in numbers:
        write_bvh(tmp_path / "cmu" / f"{number}_01.bvh")
    sources = index_sources(ScanSettings(bvh=tmp_path / "cmu"))["all"]
    assert len(sources) == len(numbers)
    assert len({source.subject for source in sources}) == 1
    assert {source.split for source in sources} == {"train"}
