import io
import re
import sys

from tests.training.models import batches, fit, mse_and_mae
from tests.training.sources import SelfShuffling


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, **options):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    fit(loss=mse_and_mae, validation=batches(), epochs=2, **options)
    return terminal.getvalue()


def test_a_terminal_gets_steps_time_left_and_metrics(monkeypatch):
    last = shown(monkeypatch, accumulate=2).rpartition("\r")[2]
    assert re.search(r"epoch 2: 100%.* 6/6 \[.*<00:00.*loss=.*mae=.*val_loss=", last)


def test_a_stream_gets_its_total_after_one_epoch(monkeypatch):
    assert " 10/10 " in shown(monkeypatch, data=SelfShuffling())


def test_it_can_be_turned_off(monkeypatch):
    assert shown(monkeypatch, progress=False) == ""


def test_a_pipe_gets_nothing(capfd):
    fit(validation=batches())
    assert tuple(capfd.readouterr()) == ("", "")
