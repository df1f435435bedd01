import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from shapesafe.dryrun.script.sandbox import overlay
from shapesafe.dryrun.script.sandbox.landlock import version

needs_landlock = pytest.mark.skipif(not version(), reason="needs Linux's Landlock")

CHANGES = """
import glob, json, shutil, sqlite3, tempfile
from pathlib import Path
torch.save(model.state_dict(), "runs/best.pt")
np.save("runs/curve.npy", np.arange(3))
with open("runs/log.txt", "a") as log:
    log.write(" more")
os.makedirs("runs/new/deep")
Path("runs/new/deep/config.json").write_text(json.dumps([1]))
with tempfile.NamedTemporaryFile(dir="runs", delete=False) as draft:
    draft.write(b"draft")
os.replace(draft.name, "runs/final.txt")
shutil.copytree("old", "copied")
shutil.rmtree("old")
os.rename("runs/new", "runs/newer")
os.symlink("best.pt", "runs/latest.pt")
with sqlite3.connect("runs/results.db") as database:
    database.execute("create table t (n)")
os.remove("note.txt")
os.mkdir("old")
os.chdir("runs/newer")
assert os.getcwd() == os.path.join(os.path.dirname(__file__), "runs", "newer")
assert Path("deep/config.json").read_text() == "[1]" and open("../log.txt").read() == "log more"
os.chdir("../..")
model.load_state_dict(torch.load("runs/latest.pt"))
assert np.load("runs/curve.npy").sum() == 3 and not os.path.exists("note.txt")
assert os.listdir("old") == [] and glob.glob("copied/*/*") == ["copied/inner/kept.txt"]
assert sorted(path.name for path in Path("runs").iterdir()) == [
    "best.pt", "curve.npy", "final.txt", "latest.pt", "log.txt", "newer", "results.db"]
"""


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.name != "train.py")
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def project(tmp_path):
    for name in ("runs/best.pt", "runs/log.txt", "old/inner/kept.txt", "note.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(Path(name).stem)
    before = contents(tmp_path)
    yield tmp_path
    assert contents(tmp_path) == before


@pytest.mark.parametrize("uses_kernel", [True, False])
def test_the_script_reads_back_its_changes_and_no_file_changes(run, project, uses_kernel):
    run(CHANGES, uses_kernel=uses_kernel)


@needs_landlock
def test_a_childs_write_never_lands_and_the_run_goes_on(run, project, forks):
    run("""
        import subprocess
        os.system("echo changed > note.txt; rm -r old")
        subprocess.run(["cp", "note.txt", "runs/best.pt"], check=True)  # warning: inconclusive
        print("went on")
    """)
    assert "went on" in forks.output


def test_a_later_run_finds_what_was_kept(run, project, tmp_path_factory):
    scratch = str(tmp_path_factory.mktemp("scratch"))
    run("torch.save(model.state_dict(), 'runs/best.pt')\nos.remove('note.txt')", scratch=scratch)
    run(
        "model.load_state_dict(torch.load('runs/best.pt'))\nopen('note.txt')  # error: crash",
        scratch=scratch,
    )


def test_only_servers_that_the_run_starts_are_reached(run):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        outside.setblocking(False)
        script = f"""
            import socket
            own = socket.create_server(("127.0.0.1", 0))
            socket.create_connection(own.getsockname())
            socket.create_connection({outside.getsockname()})  # warning: inconclusive
        """
        assert "--allow-network" in run(script).findings[0].message
        with pytest.raises(BlockingIOError):
            outside.accept()
        run(script.replace("  # warning: inconclusive", ""), allow_network=True)
        outside.accept()[0].close()


@pytest.mark.skipif(version() < 4, reason="needs Landlock's rules for TCP")
def test_a_child_cannot_connect_either(run):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        child = f"import socket; socket.create_connection({outside.getsockname()})"
        run(f"import subprocess\nassert subprocess.call([{sys.executable!r}, '-c', {child!r}])")


@pytest.mark.parametrize(
    ("name", "finding"), [("out/rows.bin", "warning: inconclusive"), ("rows.bin", "error: crash")]
)
def test_native_code_that_misses_a_redirected_file_proves_nothing(run, name, finding):
    run(f"""
        os.mkdir("out")
        X.numpy().tofile("out/rows.bin")
        def load():
            return torch.from_file("{name}", size=4)  # {finding}
        load()
    """)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_files_in_shared_memory_stay_as_they_were(run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "best.pt").write_text("real")
        run(f"torch.save(X, '{folder}/best.pt'); torch.load('{folder}/best.pt'); X.share_memory_()")
        assert Path(folder, "best.pt").read_text() == "real"


def test_a_folder_that_the_user_may_not_write_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(overlay, "access", lambda path, mode: path != str(tmp_path / "theirs"))
    (tmp_path / "theirs").mkdir()
    view = overlay.Overlay(str(tmp_path / "scratch"), ())
    assert view.for_writing(str(tmp_path / "best.pt"), False).startswith(str(tmp_path / "scratch"))
    with pytest.raises(PermissionError):
        view.for_writing(str(tmp_path / "theirs" / "best.pt"), False)


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_file_is_the_same_through_a_real_link(run, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/log").write_text("old")
    (tmp_path / "outputs").symlink_to("disk")
    (tmp_path / "latest").symlink_to("outputs/log")
    run("""
        torch.save(model.state_dict(), "outputs/best.pt")
        torch.load(os.path.realpath("outputs/best.pt"))
        open("latest", "a").write(" new")
        assert open("disk/log").read() == "old new" and os.path.islink("latest")
        assert sorted(os.listdir("disk")) == sorted(os.listdir("outputs")) == ["best.pt", "log"]
        os.remove("outputs")
        assert os.path.exists("disk/best.pt") and not os.path.exists("outputs/best.pt")
    """)
    assert (
        os.listdir(tmp_path / "outputs") == ["log"] and (tmp_path / "latest").read_text() == "old"
    )


def test_a_refused_connection_does_not_hide_a_missing_folder(run):
    text = """
        import socket
        try:
            socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        except OSError:
            pass
        torch.save({}, "missing/best.pt")  # error: crash
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        run(text, str(server.getsockname()[1]))
