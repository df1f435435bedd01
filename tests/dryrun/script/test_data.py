import sys

import pytest

looks_ahead = pytest.mark.skipif(sys.platform != "linux", reason="it reads ahead in a fork")

DATASET = """
class Data(Dataset):
    def __len__(self):
        return 5000
    def __getitem__(self, index):
        return {}
"""
LOOP = "for x, y in DataLoader(Data(), 10, num_workers=2):{}\n    step(x, y)"


def test_a_sample_that_does_not_collate_is_found_among_the_skipped(run):
    data = DATASET.format("torch.zeros({3333: 3}.get(index, 4)), 0")
    report = run(data + LOOP.format("  # error: shape"))
    assert "dataset[3333] is (float32[3], int)" in report.findings[0].details
    assert report.steps_run < 10


WRONG_LABEL = DATASET.format("torch.zeros(4), {3333: 3}.get(index, int(Y[index // 5]))")


@looks_ahead
def test_a_label_out_of_range_is_found_among_the_skipped(run):
    loop = """
for x, y in DataLoader(Data(), 10):
    F.cross_entropy(model(x.cuda()), y.cuda()).backward()  # error: index
"""
    report = run(WRONG_LABEL + loop)
    assert "dataset[3333] holds it" in report.findings[0].details


def test_batches_that_a_loop_draws_itself_are_read_after_the_end(run):
    loop = """
batches = iter(DataLoader(Data(), 10))
for _ in range(500):
    x, y = next(batches)
    F.cross_entropy(model(x.cuda()), y.cuda()).backward()  # warning: index
"""
    report = run(WRONG_LABEL + loop)
    assert report.findings[0].details == ("dataset[3333] holds it",)
    assert report.samples_read == report.samples == 5000


@looks_ahead
@pytest.mark.parametrize("odd", ["torch.zeros(0)", "torch.zeros(2, 5)", "X[:2].double()"])
def test_a_sample_unlike_the_others_is_trained_on(run, odd):
    loop = """
for boxes in DataLoader(Data(), 10, shuffle=True, collate_fn=list):
    sum(model(one.cuda()).sum() for one in boxes).backward()  # error: CODE
"""
    data = DATASET.format(f"{odd} if index == 3333 else X[: 2 + index % 3]")
    run(data + loop.replace("CODE", "dtype" if "double" in odd else "shape"))


def test_reading_ahead_leaves_a_datasets_file_where_it_was(run):
    report = run("""
        open("rows.bin", "wb").write(np.arange(50_000).tobytes())
        file = open("rows.bin", "rb")
        class Data(Dataset):
            def __len__(self):
                return 5000
            def __getitem__(self, index):
                file.seek(80 * index)
                assert np.frombuffer(file.read(8), int) == 10 * index
                return torch.zeros(4), 0
        for x, y in DataLoader(Data(), 10):
            step(x, y)
    """)
    assert report.samples_read == report.samples == 5000 and report.steps_run < 10


def test_cuda_in_a_forked_worker_is_an_error(run):
    data = DATASET.format('torch.zeros(4, device="cuda"), 0  # error: device')
    run(data + LOOP.format("").replace("2)", "2, multiprocessing_context='fork')"))


def test_workers_of_a_stream_are_told_apart(run):
    run("""
        class Stream(IterableDataset):
            def __iter__(self):
                return iter(range(self.first, 20, torch.utils.data.get_worker_info().num_workers))
        def start(number):
            torch.utils.data.get_worker_info().dataset.first = number
        loader = DataLoader(Stream(), 4, num_workers=2, worker_init_fn=start)
        assert [b.tolist() for b in loader][-3:] == [[9, 11, 13, 15], [16, 18], [17, 19]]
    """)


def test_a_generator_may_change_the_batches_that_are_skipped(run):
    report = run("""
        def on_gpu(loader):
            for batch in loader:
                yield batch["x"].unsqueeze_(1).view(-1, 1, 4)[:, 0], batch.pop("y")
        for x, y in on_gpu(DataLoader([{"x": torch.ones(4), "y": 1} for _ in range(4000)], 4)):
            step(x, y)
    """)
    assert report.steps_skipped


@pytest.mark.parametrize(
    ("workers", "finding"), [(0, "error: crash"), (2, "warning: inconclusive")]
)
def test_a_dataset_that_uses_up_its_samples_fails_only_without_workers(run, workers, finding):
    run(f"""
        class Rows(Dataset):
            rows = [{{"y": 1}} for _ in range(8)]
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return self.rows[index].pop("y")  # {finding}
        for rows in [Rows()] * 2:
            list(DataLoader(rows, 4, num_workers={workers}))
    """)


def test_a_collate_function_is_in_its_worker(run):
    run("""
        info = torch.utils.data.get_worker_info
        assert list(DataLoader(X[:2], num_workers=1, collate_fn=lambda _: info().id)) == [0, 0]
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forks")
def test_a_forked_worker_cannot_read_a_dataset_on_the_gpu(run):
    run("""
        list(DataLoader(TensorDataset(X.cuda()), 500))
        list(DataLoader(TensorDataset(X.cuda()), 500, num_workers=2))  # error: device
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="a fork reads ahead")
@pytest.mark.parametrize(("odd", "code"), [(90, "index"), (3, "shape")])
def test_the_longest_and_the_shortest_sample_run(run, odd, code):
    run(f"""
        rows = [torch.ones({odd} if i == 700 else 20 + i % 30, 4) for i in range(1000)]
        positions, conv = nn.Embedding(64, 4).cuda(), nn.Conv1d(4, 4, 5).cuda()
        for x in DataLoader(rows):
            conv((x.cuda() + positions(torch.arange(x.shape[1]).cuda())).mT)  # error: {code}
            step()
    """)


def test_update_bn_takes_the_ends_of_its_loader(run):
    report = run("""
        norm = nn.BatchNorm1d(4).cuda()
        torch.optim.swa_utils.update_bn(DataLoader(X, 17), norm, device="cuda")
        assert norm.num_batches_tracked < 5
        torch.optim.swa_utils.update_bn(DataLoader(X, 2), norm, device="cuda")  # error: shape
    """)
    assert "more than 1" in report.findings[0].message


def test_a_failure_in_a_comprehension_says_when(run):
    report = run("[model(x.cuda()).view(8, 3) for x in DataLoader(X, 8)]  # error: shape")
    assert report.findings[0].details[-1] == "when: last batch of 3"
