import pytest


def test_made_up_values_go_through_logging_and_metrics(run):
    run("""
        import json, yaml
        loss, out = step(), model(X.cuda()).detach()
        print(loss, f"{loss:.3f}", math.exp(loss), json.dumps([loss.item()]), out[:2])
        yaml.safe_dump({"loss": loss.item()})
        classes, chances = out.argmax(1).cpu().numpy(), out.softmax(1).cpu().numpy()
        assert np.bincount(classes).shape == (3,)
        np.random.choice(3, p=chances[0] / chances[0].sum())
        row = out.argmax(1)[:1].tolist()
        row.index(7) if 7 in row else None
        "abc"[out[0].argmax().item()]
    """)


def test_data_keeps_its_values_on_the_gpu(run, forks):
    run("""
        print("sum", (Y.cuda() * 2).sum().item(), torch.tensor(math.inf, device="cuda").item())
        masks = torch.zeros(8, 512, 512, dtype=torch.uint8)
        masks[3, 5, 7] = 255
        scores = nn.Conv2d(1, 21, 1).cuda()(torch.zeros(8, 1, 512, 512).cuda())
        F.cross_entropy(scores, masks.cuda().long(), ignore_index=255)
        F.cross_entropy(scores, masks.cuda().long())  # error: index
    """)
    assert "sum 2004 inf" in forks.output


def test_a_range_that_overruns_its_table_is_a_warning(run):
    run("nn.Embedding(2, 5).cuda()(model(X.cuda()).argmax(1))  # warning: index")


def test_branches_are_steered_to_new_lines_and_away_from_stops(run):
    report = run("""
        best, waited = 0.0, 0
        for epoch in range(50):
            accuracy = float(np.mean([step().item()]))
            if accuracy > 2:
                raise ValueError
            is_best = accuracy > best + 5
            if is_best:
                best, waited = accuracy, 0
            else:
                waited += 1
            if waited > 2 or step() > 100:
                break
        assert epoch == 49
    """)
    assert len(*report.lines_not_run.values()) == 1


def test_a_fault_in_a_steered_branch_is_an_error(run):
    run("""
        if step().item() < 0.001:
            torch.save(modle.state_dict(), "best.pt")  # error: crash
    """)


@pytest.mark.parametrize(
    "loop",
    [
        "while step() > 1e-9: pass",
        "while True:\n    if step().item() < 0: break",
        "n = 0\nwhile n < 5:\n    if step() < 1: n = 0\n    else: n += 1",
        "n = 0\nwhile n < 1e9:\n    step()\n    n = [3, 4, 1][model(X[:1].cuda()).argmax().item()]",
    ],
)
def test_a_loop_that_only_a_made_up_value_can_end_ends(run, loop):
    run(loop, time=20)


@pytest.mark.parametrize(
    "line",
    [
        "math.log(step().item() - 0.9)",
        "X[(model(X.cuda())[:, 0] > 0).cpu()].view(1003, 4)",
        "torch.zeros(int(model(X.cuda()).argmax())).view(7, 1001)",
    ],
)
def test_a_failure_that_depends_on_a_made_up_value_is_inconclusive(run, line):
    assert run(f"{line}  # warning: inconclusive").status == "inconclusive"


def test_a_shape_fault_among_made_up_values_is_still_an_error(run):
    run("model(X.cuda()).detach().cpu().numpy() + np.zeros(7)  # error: crash")


def test_a_real_tensor_takes_made_up_values(run):
    run("""
        table, total = torch.zeros(3), torch.zeros(())
        table[1] = step().item()
        total += step().detach().cpu()
        if table.sum() + total > 50:
            model(X)  # error: device
    """)


def test_a_large_mask_of_floats_selects_what_it_does_for_real(run):
    run("""
        views = torch.arange(256).repeat(2)
        same = (views[:, None] == views).float().cuda()
        others = ~torch.eye(512, dtype=torch.bool).cuda()
        same = same[others].view(512, -1)
        rows = model(X[:512].cuda())
        scores = (rows @ rows.T)[others].view(512, -1)
        scores[same.bool()].view(512, 1)
        scores[~same.bool()].view(512, 511)  # error: shape
    """)
