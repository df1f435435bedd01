import pytest

from tests.dryrun.script.soundness.sweep import judge


def test_time_does_not_grow_with_the_run(run):
    short, long = (run(f"for i in range({steps}): step()") for steps in (10**3, 10**12))
    assert short.steps_run == long.steps_run < 10
    assert long.steps_run + long.steps_skipped == 10**12


def test_a_short_run_skips_nothing(run):
    report = run("for i in range(30): step()", allowance=None)
    assert (report.steps_run, report.steps_skipped) == (30, 0)


@pytest.mark.parametrize(
    "test",
    [
        "self.step == 123_456",
        "self.step % 50_000 == 49_999",
        "400_000 <= self.step < 400_010",
        "self.step in MILESTONES",
        "self.step / 1e6 > 0.8 and self.step < 900_000",
        "self.step // 1000 == 77",
    ],
)
def test_each_outcome_of_a_test_on_a_counter_runs(run, test):
    run(f"""
        MILESTONES = [777_777]
        class Trainer:
            step = 0
            def fit(self):
                while self.step < 1_000_000:
                    step()
                    self.step += 1
                    if {test}:
                        model(X[:2, :3].cuda())  # error: shape
        Trainer().fit()
    """)


def test_the_last_batch_runs_and_the_finding_says_when(run):
    report = run("""
        for epoch in range(500):
            for x, y in DataLoader(TensorDataset(X, Y), 6, num_workers=2):
                step(x, y)
                if epoch == 150:
                    x.view(6, 2, 2)  # error: shape
    """)
    assert report.findings[0].details[-1] == "when: epoch 150, last batch of 1"


def test_the_last_batch_of_a_loader_that_the_body_draws_from(run):
    run("""
        batches = iter(DataLoader(TensorDataset(X, Y), 6))
        for i in range(10**6):
            x, y = next(batches)
            step(x.view(6, 4), y)  # error: shape
    """)


def test_a_loader_is_known_when_its_dataset_has_loops(run):
    report = run("""
        class Data(TensorDataset):
            def __getitem__(self, index):
                for _ in range(2):
                    pass
                return super().__getitem__(index)
        limit = None
        for i, (x, y) in enumerate(DataLoader(Data(X, Y), 6)):
            step(x.view(6, 4), y)  # error: shape
            if limit is not None and i >= limit:
                break
    """)
    assert report.findings[0].details[-1] == "when: last batch of 1"
    assert report.steps_run < 10


def test_bookkeeping_is_repeated(run):
    report = run("""
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20_000)
        losses, marks, history, joined, at = [], [], {}, np.zeros((0, 2)), 0
        for i in range(20_000):
            losses.append(step().item())
            schedule.step()
            history[i], joined, at = i, np.concatenate([joined, np.ones((3, 2))]), (at + 1) % 7
            if i % 100 == 99:
                marks.append(i)
        assert (len(losses), len(marks), len(history), at) == (20_000, 200, 20_000, 20_000 % 7)
        assert joined.shape == (60_000, 2) and schedule.last_epoch == 20_000
        assert len([step() for _ in range(5000)]) == 5000
    """)
    assert report.steps_run < 40


def test_files_of_skipped_epochs_can_be_read(run):
    run("""
        for epoch in range(900):
            step()
            torch.save(model.state_dict(), f"epoch_{epoch}.pt")
        model.load_state_dict(torch.load("epoch_450.pt"))
        torch.load("epoch_900.pt")  # error: crash
    """)


def test_state_that_a_skip_leaves_behind_proves_nothing(run):
    run("""
        seen = set()
        for i in range(10**5):
            step()
            seen.add(f"id {i}")
        assert len(seen) == 10**5  # warning: inconclusive
    """)


def test_layers_are_neither_built_nor_called_by_skipping(run):
    run(
        """
        layers = nn.ModuleList([nn.Linear(n + 1, n + 2) for n in range(60)]).cuda()
        x = torch.zeros(2, 1, device="cuda")
        with torch.no_grad():
            for n in range(60):
                x = layers[n](x)
        assert x.shape == (2, 61)
        """,
        allowance=0,
    )


def test_memory_grows_with_what_skipped_steps_keep(run):
    report = run("""
        kept = []
        for i in range(10_000):
            step()
            kept.append(torch.zeros(1 << 18, device="cuda"))
    """)
    assert report.peak_memory_bytes == pytest.approx(10_000 << 20, rel=0.01)


@pytest.mark.parametrize("seed", [2, 13, 33, 50, 54, 77, 1521, *range(100, 106)])
def test_generated_scripts_get_no_false_error(forks, seed):
    outcome, report = judge(forks, seed)
    assert outcome != "FALSE ERROR", report.findings


def test_each_of_a_few_stages_runs(run):
    run("""
        for i in range(600_000):
            step()
            model(X[:8, : [4, 4, 4, 4, 3, 4][i // 100_000]].cuda())  # error: shape
    """)


def test_checkpoints_that_rotate_can_be_read_after_a_skip(run):
    report = run("""
        for i in range(1, 100_001):
            step()
            if i % 1000 == 0:
                torch.save(model.state_dict(), "tmp.pt")
                os.replace("tmp.pt", f"step{i}.pt")
                if i > 3000:
                    os.remove(f"step{i - 3000}.pt")
        for i in 99_000, 98_000:
            torch.load(f"step{i}.pt")
    """)
    assert report.steps_skipped
