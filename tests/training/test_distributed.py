"""Two gloo processes on loopback, launched once, run everything in scenarios.py."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
import torch

import shapesafe as ss
from shapesafe.training.distributed.world import current_world
from tests.machine import LOOPBACK
from tests.training import scenarios
from tests.training.models import assert_identical, batches, examples, fit, noisy_model, plain_model


def launch(*arguments):
    """Do as torchrun does, whose own store would listen on every interface."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach(), use_libuv=False
    )
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": LOOPBACK,
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    processes = [
        subprocess.Popen(
            [sys.executable, *arguments],
            cwd=Path(__file__).parents[2],
            env=shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=240) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def check_same(ranks, expected):
    for actual in ranks:
        assert isinstance(actual, dict), actual
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert_identical(*ranks)


def check_results_match_one_process(both, subtest):
    cases = [(f"ddp {name}", name) for name in scenarios.SAME_SCRIPT]
    cases += [(f"fsdp {name}", name) for name in scenarios.UNDER_FSDP]
    for scenario, name in [
        *cases,
        ("unfrozen under ddp", "unfreezing"),
        ("wrapper not called", "list"),
        ("other seeds", "tensors"),
        ("own wrapper", "accumulate"),
    ]:
        with subtest(scenario):
            check_same(both[scenario], scenarios.same_script(name, preflight=False))
    for count in 1, 2, 3:
        with subtest(name := f"heads {count}"):
            check_same(both[name], scenarios.heads(lambda head: head, count))
    with subtest("own data"):
        expected = fit(data=batches(22, 10), validation=batches())
        check_same(both["own data"], scenarios.outcome(expected))


def check_time_is_not_divided(both, subtest):
    *_, expected = scenarios.time_first()
    for name, shape in ("time first", [6, 4, 3]), ("time first declared", [6, 2, 3]):
        with subtest(name):
            seen, warned, weights = zip(*both[name], strict=True)
            check_same(weights, expected)
            assert seen == ([shape], [shape])
            assert any("batch_dim=1" in each for each in warned[0]) == (name == "time first")


def check_the_work_is_shared(both, subtest):
    with subtest("matrix"):
        assert both["matrix"] == [[], []], both["matrix"][0]
    with subtest("look-alike shares"):
        first, second = both["look-alike shares"]
        assert sorted(first + second) == sorted(examples(48)[0][:, 0].tolist())
    with subtest("draws"):
        assert (torch.tensor(both["draws"][0]) != torch.tensor(both["draws"][1])).all()
    with subtest("odd buffers"):
        assert list(both["odd buffers"]) == [(0, [1] * 3, [1] * 3), (1, [1] * 3, [2] * 3)]
    rows = sorted(examples(20)[0][:, 0].tolist())
    with subtest("rows"):
        first, second = both["rows"]
        assert (len(first), sorted(first + second)) == (10, rows)
    with subtest("sampler rows"):
        first, second = both["sampler rows"]
        assert sorted(first[:10] + second[:10]) == sorted(first[10:] + second[10:]) == rows
        assert first[:10] != first[10:]
    with subtest("batch norm"):
        check_same(both["batch norm"], both["batch norm"][0])
    with subtest("one stops"):
        assert both["one stops"] == [1, 1]
    with subtest("printed"):
        assert "5/5" in both["printed"][0]
        assert both["printed"][1] == ""
    with subtest("sharded steps"):
        assert both["sharded steps"] == ["passed"] * 2, both["sharded steps"][0]


def check_checkpoints(both, folder, subtest):
    for name in "ddp resume", "fsdp resume", "own data resume", "short stream resume":
        with subtest(name):
            for result in both[name]:
                assert isinstance(result, tuple), result
                assert_identical(*result)
    if scenarios.SHARDS_INTEGERS:
        with subtest("sharded bytes"):
            assert both["sharded bytes"] == [[0, 1, 2, 3, 4]] * 2, both["sharded bytes"][0]
    with subtest("wrapped file"):
        check_same(both["wrapped file"], noisy_model().state_dict())
        ss.load_checkpoint(folder / "wrapped", noisy_model())
    with subtest("sharded files"):
        model = plain_model(seed=3)
        ss.load_checkpoint(folder / "sharded", model, state := ss.init_optimizer(ss.Adam(), model))
        check_same(both["sharded files"], fit(model, state).model.state_dict())
        assert not list(folder.glob(".*"))


def check_all_fail_together(both, subtest):
    for name, message in {
        "other model": "rank 1 differs from that of rank 0:\n  0.weight: expected float32[8, 4]",
        "tensor parallel": "0.weight is spread over a mesh ('tp',) with an axis that is not",
        "tensor parallel in fsdp": "as in tensor parallelism",
        "fsdp1": "fully_shard (FSDP2) instead",
        "subgroup": "process_group of 1 of the 2 processes",
        "own parameter": "DDP is told to ignore the parameter 2.bias",
        "own parameter of the root": "DDP is told to ignore the parameter bias",
        "not the same": "pass shard_data=False",
        "other epochs": "epochs is 1 on rank 0 but 2 on rank 1",
        "one is empty": "data is empty",
        "one is nan": "NonFiniteLossError: the loss is not finite (inf) at step 1",
        "unwritable": "could not save",
        "one cannot write": "is a folder",
    }.items():
        with subtest(name):
            assert all(message in error for error in both[name]), both[name]


def test_two_processes(tmp_path, capfd):
    launch("-m", scenarios.__name__, tmp_path)
    first, second = (torch.load(tmp_path / f"results of {r}", weights_only=True) for r in "01")
    assert "find_unused_parameters" not in (output := capfd.readouterr()).err, output
    both = {name: [first[name], second[name]] for name in first}
    failures = []

    @contextmanager
    def subtest(name):
        """pytest has its own only from version 9."""
        try:
            yield
        except Exception as error:
            error.add_note(f"in the scenario {name!r}")
            failures.append(error)

    check_results_match_one_process(both, subtest)
    check_the_work_is_shared(both, subtest)
    check_time_is_not_divided(both, subtest)
    check_checkpoints(both, tmp_path, subtest)
    check_all_fail_together(both, subtest)
    if failures:
        raise ExceptionGroup("scenarios failed", failures)


def test_the_group_for_python_values_has_the_scripts_timeout(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    store, timeout = (tmp_path / "store").as_uri(), timedelta(seconds=77)
    torch.distributed.init_process_group("gloo", store, timeout, world_size=1, rank=0)
    try:
        monkeypatch.setattr(torch.distributed, "get_backend", lambda: "nccl")
        group = current_world().group
        assert group is not torch.distributed.group.WORLD
        assert group._get_backend(torch.device("cpu")).options._timeout == timeout
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_group_that_train_made_leaves_no_thread_to_abort_the_exit(capfd):
    script = """
import atexit, pathlib, time
from tests.training.models import fit

def gloo_threads():
    try:
        return sum("gloo" in p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/comm"))
    except OSError:  # one has just ended
        return gloo_threads()

@atexit.register
def report():
    deadline = time.monotonic() + 30  # a thread is listed for a moment after it was joined
    while gloo_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    print(f"<{during > 0} {gloo_threads()}>")

fit()
during = gloo_threads()
"""
    launch("-c", script)
    if "<False" in (output := capfd.readouterr().out) and torch.__version__ < "2.13":
        pytest.skip("this torch gives gloo's threads no name")
    assert output.count("<True 0>") == 2
