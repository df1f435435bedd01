"""What rests on a default, a file or a GPU is a warning that says so."""

import json

import numpy as np
import pytest

from shapesafe.cli import main
from tests.static.harness import analyse, mismatches, write

HEADER = "import argparse, json, os, pathlib, numpy as np, torch, yaml\nfrom torch import nn\n"
OPTIONS = f"""{HEADER}
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument_group("data").add_argument("-b", "--batch-size", type=int, default="4")
parser.add_argument("--sizes", type=int, nargs="+", default=[2, 2])
parser.add_argument("--no-norm", dest="norm", action="store_false")
args = parser.parse_args()
x = nn.Linear(*args.sizes)(torch.ones(args.batch_size, 2) * args.lr)
if args.norm:
    nn.BatchNorm1d(2)(x)
"""
DEVICE = 'device = "cuda" if torch.cuda.is_available() else "cpu"\n'


def check(capsys, *words):
    status = main(["check", "--output", "json", *words])
    out, err = capsys.readouterr()
    return status, [json.loads(line) for line in out.splitlines()], err


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ([], []),
        (["--batch-size", "1"], [12]),
        (["-b1"], [12]),
        (["--batch=1", "--no-norm"], []),
        (["--sizes", "3", "2"], [10]),
    ],
)
def test_the_given_arguments_are_read_as_argparse_reads_them(tmp_path, capsys, words, lines):
    write(tmp_path, {"train.py": OPTIONS})
    assert check(capsys, "train.py")[:2] == (0, [])  # fills the cache
    status, findings, _ = check(capsys, "train.py", "--", *words)
    assert [(one["severity"], one["line"]) for one in findings] == [("error", n) for n in lines]
    assert status == bool(lines)


def test_a_failing_default_is_a_warning_that_names_it_alone(tmp_path, capsys):
    write(tmp_path, {"train.py": OPTIONS.replace("[2, 2]", "[3, 2]")})
    status, (finding,), _ = check(capsys, "train.py")
    assert (status, finding["severity"]) == (0, "warning")
    assert finding["message"].endswith("this fails with --sizes at its default of [3, 2]")
    assert check(capsys, "train.py", "--")[0] == 1


def test_a_failure_for_every_option_is_an_error_also_off_the_default_path(tmp_path):
    extra = "else:\n    torch.ones(2) + torch.ones(3)  # error: shape\n"
    assert mismatches(write(tmp_path, {"train.py": OPTIONS + extra})[0]) == []


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["train.py", "--", "--epochs", "3"], "unrecognized arguments: --epochs 3"),
        (["train.py", "--", "-b", "many"], "--batch-size needs a number, got 'many'"),
        (["train.py", "--", "-b"], "expected one argument"),
        ([".", "--", "-b", "1"], "name that script first"),
    ],
)
def test_unusable_arguments_are_refused(tmp_path, capsys, words, complaint):
    write(tmp_path, {"train.py": OPTIONS})
    status, _, err = check(capsys, *words)
    assert status == 2
    assert complaint in err


def test_paths_may_still_follow_two_dashes(tmp_path, capsys):
    write(tmp_path, {"a.py": "", "-b.py": "import torch\ntorch.ones(2) + torch.ones(3)"})
    assert check(capsys, "--", "-b.py")[0] == check(capsys, "a.py", "--", "-b.py")[0] == 1


def test_a_dataclass_of_options(tmp_path):
    program = f"""{HEADER}import dataclasses, tyro
@dataclasses.dataclass
class Args:
    in_width: int = 3
nn.Linear(tyro.cli(Args).in_width, 2)(torch.ones(4))  # warning: shape, --in-width at its
"""
    assert mismatches(write(tmp_path, {"train.py": program})[0]) == []


SETUP = "from omegaconf import OmegaConf\nHERE = os.path.dirname(__file__)\n"
JSON, YAML = b'{"lr": 1, "net": {"width": 3}}', b"lr: 1\nnet:\n  width: 3\n"


@pytest.mark.parametrize(
    ("data", "reader"),
    [
        (JSON, 'json.load(open("config"))["net"]["width"]'),
        (
            JSON,
            'json.loads((pathlib.Path(__file__).parent / "config").read_text())["net"]["width"]',
        ),
        (
            YAML,
            'yaml.safe_load(open(os.path.join(HERE, "config")))["net"]["width"]',
        ),
        (b"\xef\xbb\xbf" + YAML.replace(b"\n", b"\r\n"), 'OmegaConf.load("config").net.width'),
        (
            YAML.decode().encode("utf-16"),
            'yaml.load(open("config", "rb"), yaml.SafeLoader)["net"]["width"]',
        ),
    ],
)
def test_a_value_from_a_file_is_named_and_an_edit_is_seen(tmp_path, capsys, data, reader):
    (tmp_path / "config").write_bytes(data)
    program = f"{HEADER}{SETUP}nn.Linear({reader}, 2)(torch.ones(4))"
    write(tmp_path, {"train.py": program})
    (finding,) = check(capsys, "train.py")[1]
    assert finding["message"].endswith("this fails with `net.width` as in config")
    (tmp_path / "config").write_bytes(data.replace(b"3", b"4"))
    assert check(capsys, "train.py")[1] == []


@pytest.mark.parametrize(
    ("data", "before"),
    [
        (b"net: [", ""),
        (b"\xff\x00", ""),
        (b"net: !!python/object/apply:os.getcwd []", ""),
        (b"net: &net {width: *net}", ""),
        (YAML, 'open("config", "w").write("net: {width: 4}")\n'),
    ],
)
def test_a_file_that_is_damaged_or_rewritten_says_nothing(tmp_path, data, before):
    (tmp_path / "config").write_bytes(data)
    width = 'yaml.safe_load(open("config"))["net"]["width"]'
    program = f"{HEADER}{before}nn.Linear({width}, 2)(torch.ones(4))"
    assert analyse(write(tmp_path, {"train.py": program})[0]).findings == []


def test_the_header_of_an_array_file(tmp_path):
    np.savez_compressed(tmp_path / "data.npz", x=np.zeros((5, 4)))
    np.save(tmp_path / "y.npy", np.zeros(5, np.int32))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "y.npy").read_bytes()[:20])
    program = f"""{HEADER}
y = torch.from_numpy(np.load("y.npy"))  # type is int32[5]
z = torch.from_numpy(np.load("cut.npy"))  # type is Tensor[...]
nn.Linear(4, 2)(torch.from_numpy(np.load("data.npz")["x"]))  # warning: dtype, in data.npz
"""
    assert mismatches(write(tmp_path, {"train.py": program})[0]) == []


@pytest.mark.parametrize(
    "program",
    [
        "torch.ones(2, device=device).numpy()  # warning: device",
        "np.array([torch.ones(()).to(device)])  # warning: device",
        'torch.set_rng_state(torch.load("a.pt", map_location=device)["rng"])  # warning: device',
        'torch.set_rng_state(torch.load("a.pt", map_location=device)["rng"].cpu())',
        """model = nn.Linear(2, 2)
optimizer = torch.optim.Adam(model.parameters())
optimizer.load_state_dict(torch.load("a.pt"))
model.to(device)
optimizer.step()  # warning: device, the optimizer's state is on cpu""",
        """model = nn.Linear(2, 2)
adam, sgd = torch.optim.Adam(model.parameters()), torch.optim.SGD(model.parameters())
moved = torch.optim.Adam(model.parameters())
sgd.step(), moved.step()
model.to(device)
for state in moved.state.values():
    state.update({key: value.to(device) for key, value in state.items()})
adam.step(), sgd.step(), moved.step()""",
        """model = nn.Linear(2, 2)
if os.path.exists(os.environ["RESUME"]):
    saved = torch.load(os.environ["RESUME"])
    model.load_state_dict(saved["model"])  # warning: parameters, are not this model's
    start = saved["epoch"]
torch.save({"model": nn.DataParallel(model).state_dict(), "epoch": 1}, os.environ["OUT"])""",
        """model = nn.Linear(2, 2)
model.load_state_dict(torch.load("pretrained.pt"))
torch.save(nn.DataParallel(model).state_dict(), "tuned.pt")""",
    ],
)
def test_devices_and_checkpoints(tmp_path, program):
    assert mismatches(write(tmp_path, {"train.py": HEADER + DEVICE + program})[0]) == []


def test_images_through_transforms_with_no_library_installed(tmp_path):
    program = f"""{HEADER}from PIL import Image
from torchvision import datasets, transforms as T
from torchvision.transforms import v2
from torch.utils.data import DataLoader
for x, y in DataLoader(datasets.MNIST(".", transform=T.Compose([T.Resize(32), T.ToTensor()])), 64):
    last = x
a = last  # type is float32[32, 1, 32, 32]
steps = [v2.RandomResizedCrop(24), v2.Pad((1, 2)), v2.ToImage(), v2.ToDtype(torch.float16)]
b, _ = next(iter(DataLoader(datasets.ImageFolder(".", v2.Compose(steps)), 8)))
c = b  # type is float16[8, 3, 28, 26]
photo = Image.open("a.png").convert("RGB").resize((20, 10))
d = torch.tensor(np.array(photo).transpose(2, 0, 1) / 255)  # type is float64[3, 10, 20]
T.Normalize([0.5] * 3, [0.5] * 3)(T.ToTensor()(photo.convert("L")))  # error: shape
"""
    assert mismatches(write(tmp_path, {"train.py": program})[0]) == []
