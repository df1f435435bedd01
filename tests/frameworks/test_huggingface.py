import select
import socket

import pytest

from benchmarks.fine_tuning import FINE_TUNING, write_llama

pytestmark = pytest.mark.filterwarnings("ignore")


def test_trainer_with_lora_on_a_pretrained_model(run, tmp_path):
    write_llama(tmp_path / "llama")
    tail = "trainer.predict(rows[:50]).predictions.reshape(50, 64, 99)  # error: crash\n"
    report = run("transformers peft accelerate", FINE_TUNING + tail)
    assert report.steps_run + report.steps_skipped == 20_000 > 100 > report.steps_run
    assert "size 320000" in report.findings[0].message


@pytest.mark.slow
def test_the_message_names_the_file_that_the_cache_lacks(run):
    text = """
        from transformers import AutoModel
        AutoModel.from_pretrained("google-bert/bert-base-uncased")  # warning: inconclusive
    """
    message = run("transformers", text).findings[0].message
    assert "config.json of google-bert/bert-base-uncased (see --allow-network)" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "model", "example"),
    [
        ("transformers", "AutoModel.from_pretrained('gpt2')", "torch.ones(2, 5).long()"),
        ("timm", "create_model('resnet50', pretrained=True)", "torch.ones(2, 3, 64, 64)"),
    ],
)
def test_only_the_header_of_the_weights_is_downloaded(
    run, tmp_path_factory, package, model, example
):
    text = f"import torch, {package}\n{package}.{model}.cuda()({example}.cuda())"
    scratch = tmp_path_factory.mktemp("scratch")
    for allow_network in True, False:
        report = run(package, text, allow_network=allow_network, scratch=str(scratch))
        assert report.status == "passed" and report.peak_memory_bytes > 90e6
    assert sum(file.lstat().st_blocks * 512 for file in scratch.rglob("*")) < 5e6


@pytest.mark.slow
def test_a_tokenizer_is_downloaded_saved_and_loaded_again(run):
    text = """
        from transformers import AutoTokenizer
        AutoTokenizer.from_pretrained("gpt2").save_pretrained("out")
        assert AutoTokenizer.from_pretrained("out")("Hello")["input_ids"] == [15496]
    """
    run("transformers", text, allow_network=True)


@pytest.mark.slow
def test_accelerate(run):
    text = """
        import torch
        from accelerate import Accelerator
        from torch.utils.data import DataLoader
        accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=4)
        model = torch.nn.Linear(8, 3)
        parts = model, torch.optim.Adam(model.parameters()), DataLoader(torch.rand(9001, 8), 10)
        model, optimizer, loader = accelerator.prepare(*parts)
        for epoch in range(50):
            for x in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(model(x).sum())
                    optimizer.step()
                    optimizer.zero_grad()
        accelerator.save_state("state")
        accelerator.load_state("state")
        accelerator.gather_for_metrics(model(x)).view(10, 3)  # error: shape
    """
    assert run("accelerate", text).steps_skipped > 1000


@pytest.mark.slow
def test_datasets_reads_back_the_cache_that_it_writes(run, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"x": [1.0, 2.0]}\n' * 50)
    run(
        "datasets",
        """
        import datasets, torch
        rows = datasets.load_dataset("json", data_files="rows.jsonl")["train"]
        rows = rows.map(lambda row: {"y": row["x"] * 2}).map(lambda row: {"z": 1}, num_proc=2)
        rows.train_test_split(10)["test"].save_to_disk("kept")
        y = datasets.load_from_disk("kept").with_format("torch")[:]["y"]
        torch.nn.Linear(4, 1)(y).view(10)
        torch.nn.Linear(2, 1)(y)  # error: shape
        """,
    )


@pytest.mark.slow
def test_nothing_is_sent_to_the_hub(run, monkeypatch):
    text = """
        import huggingface_hub as hub, torch
        class Net(torch.nn.Linear, hub.PyTorchModelHubMixin):
            pass
        Net(2, 2).push_to_hub("me/net", token="none")
        hub.upload_folder(repo_id="me/net", folder_path=".", run_as_future=True).result().oid
        hub.delete_repo("me/net", token="none")  # warning: inconclusive
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        run("huggingface_hub", text, allow_network=True, time=30)
        assert select.select([server], [], [], 0)[0] == []


@pytest.mark.slow
def test_a_model_with_tied_weights_is_saved(run):
    text = """
        import accelerate, transformers
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1)).cuda()
        model.save_pretrained("out")
        accelerator = accelerate.Accelerator()
        accelerator.save_model(accelerator.prepare(model), "out")
        accelerator.save_state("state")
    """
    run("transformers accelerate", text)
