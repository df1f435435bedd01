"""Damaged files, and saves that fail."""

import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import shapesafe as ss
from shapesafe.training.checkpoints import atomic, file
from tests.training.models import assert_identical, plain_model


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "modèle [1].safetensors"
    ss.save_checkpoint(path, plain_model())
    return path


def assert_refused(path, message):
    model = plain_model(seed=1)
    with pytest.raises(ss.CheckpointError, match=message):
        ss.load_checkpoint(path, model)
    assert_identical(model, plain_model(seed=1))


def assert_whole(path):
    ss.load_checkpoint(path, model := plain_model(seed=1))
    assert_identical(model, plain_model())


def test_every_truncation_and_every_flipped_byte_is_refused(tmp_path):
    path, model = tmp_path / "small", nn.Linear(2, 1, bias=False)
    ss.save_checkpoint(path, model)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(ss.CheckpointError, match=r"truncated|empty"):
            ss.load_checkpoint(path, model)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(ss.CheckpointError, match=r"corrupt|newer checkpoint format"):
            ss.load_checkpoint(path, model)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(plain_model().state_dict(), path), "load it with torch.load"),
        (lambda path: path.write_bytes(pickle.dumps(list(range(9)))), "never opens"),
        (lambda path: save_file(plain_model().state_dict(), path), "safetensors file, but not"),
        (lambda path: path.write_text("<html>Not found</html>"), "not a shapesafe checkpoint"),
        (lambda path: path.unlink(), "there is no checkpoint at"),
        (lambda path: (path.unlink(), path.mkdir()), "is a folder"),
    ],
)
def test_foreign_files_are_refused(path, write, message):
    write(path)
    assert_refused(path, message)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", 3)
        ss.save_checkpoint(path, plain_model())
    assert_refused(path, "format version 3.*Upgrade shapesafe")


def test_a_write_that_runs_out_of_room_leaves_the_old_file_and_no_litter(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(ss.CheckpointError, match="earlier checkpoint there is untouched"):
            ss.save_checkpoint(path, nn.Linear(100, 100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_whole(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_killed_save_leaves_the_old_file_and_the_next_one_clears_up(path):
    pytest.importorskip("resource")
    # The kernel kills a process in the write that passes its limit on the size of a file.
    script = """
import resource, signal, sys, torch
from shapesafe import save_checkpoint
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
save_checkpoint(sys.argv[1], torch.nn.Linear(100, 100))
"""
    done = subprocess.run([sys.executable, "-B", "-c", script, path], timeout=120)
    assert done.returncode == -signal.SIGXFSZ
    assert_whole(path)
    assert len(list(path.parent.iterdir())) == 2
    ss.save_checkpoint(path, plain_model())
    assert list(path.parent.iterdir()) == [path]


def test_saves_to_one_path_at_once_all_succeed(path):
    model = plain_model()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ss.save_checkpoint(path, model), range(24)))
    assert_whole(path)


def test_macos_is_asked_to_flush_the_drive(path, monkeypatch):
    fcntl, commands = pytest.importorskip("fcntl"), []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: commands.append(command))
    ss.save_checkpoint(path, plain_model())
    assert commands == [51, 51]  # the file and its folder


def test_with_the_locks_of_windows_only_an_abandoned_folder_is_removed(path, monkeypatch):
    """`msvcrt.locking` is played by `flock`, with the error that Windows gives."""
    fcntl = pytest.importorskip("fcntl")

    def locking(descriptor, mode, count):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PermissionError from None

    monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(locking=locking, LK_NBLCK=2))
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
    with atomic.scratch_folder(path) as in_use:
        path.with_name(f".{path.name}.killed.partial").mkdir()
        ss.save_checkpoint(path, plain_model())
        assert set(path.parent.iterdir()) == {path, in_use}
    assert list(path.parent.iterdir()) == [path]


def test_a_save_keeps_links_and_modes(path):
    (usual := path.with_name("usual")).touch()
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    ss.save_checkpoint(link, plain_model())
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_manifest_too_large_to_open_again_is_not_written(path, monkeypatch):
    monkeypatch.setattr(file, "_MANIFEST_LIMIT", 100)
    with pytest.raises(ss.CheckpointError, match="over the limit"):
        ss.save_checkpoint(path, plain_model(seed=3))
    assert_whole(path)
