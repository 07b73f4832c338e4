import fsspec
import pytest

import distrl
from tests.support import scalars_of, summary_of


def test_the_table_has_every_point_that_tensorboard_reads(atari_run):
    table = distrl.scalars(atari_run)
    expected = {k: v for k, v in scalars_of(atari_run).items() if not k.startswith("Overview/")}
    assert {tag: list(table[tag].dropna().items()) for tag in table.columns[1:]} == expected
    assert table.index.name == "step" and table.index.is_monotonic_increasing
    assert table["seconds"].iloc[-1] == pytest.approx(summary_of(atari_run)["seconds"], rel=0.2)


def test_a_bucket_gives_the_same_table(lake_run):
    for path in (path for path in lake_run.iterdir() if path.is_file()):
        fsspec.filesystem("memory").pipe_file(f"/table/{path.name}", path.read_bytes())
    assert distrl.scalars("memory://table").equals(distrl.scalars(lake_run))


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(distrl.InputError, match="not a run directory"):
        distrl.scalars(tmp_path)
