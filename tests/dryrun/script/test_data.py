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


def test_a_label_out_of_range_is_found_among_the_skipped(run):
    loop = """
for x, y in DataLoader(Data(), 10):
    F.cross_entropy(model(x.cuda()), y.cuda()).backward()  # warning: index
"""
    report = run(DATASET.format("torch.zeros(4), {3333: 3}.get(index, int(Y[index // 5]))") + loop)
    assert report.findings[0].details == ("dataset[3333] holds it",)
    assert report.samples_read == report.samples == 5000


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
