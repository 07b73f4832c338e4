"""A full disk never costs an output that was already there."""

import os
import resource
import stat
from contextlib import contextmanager

import pytest

import distrl
from distrl.export.exporting import export
from distrl.storage.outputs import write_file, write_files
from tests.support import ROOT


@contextmanager
def files_limited_to(size):
    """Makes longer writes fail partway, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_that_belong_together_are_all_kept_if_one_does_not_fit(tmp_path):
    write_files(tmp_path, {"a.csv": b"old", "index.html": b"old"})
    before = contents(tmp_path)
    with pytest.raises(distrl.InputError, match=r"index\.html: File too"), files_limited_to(10**5):
        write_files(tmp_path, {"a.csv": b"new", "index.html": bytes(10**6)})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("to", ["torch", "rllib"])
def test_an_export_that_does_not_fit_keeps_the_last_one(to, tmp_path):
    small, large = (
        distrl.load(ROOT / "tests/fixtures/format-2" / name) for name in ("tabular", "cartpole")
    )
    export(small, None, to, tmp_path / "out")
    before = contents(tmp_path)
    with pytest.raises(distrl.InputError, match=r"cannot write .*out"), files_limited_to(10**5):
        export(large, None, to, tmp_path / "out")
    assert contents(tmp_path) == before
    export(large, None, to, tmp_path / "out")
    assert contents(tmp_path).keys() == before.keys() and contents(tmp_path) != before


def test_links_modes_and_pipes_survive(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    write_file(link, b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_file(pipe, b"new")
    assert os.read(reader, 9) == b"new" and pipe.is_fifo()
    os.close(reader)
