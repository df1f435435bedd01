import torch

from examples import gan, lbfgs_fit, maml


def test_maml_learns_to_adapt():
    before, after = maml.main(steps=300)
    assert after < 0.6 * before


def test_the_averaged_generator_covers_the_ring():
    points = gan.main(steps=700)
    assert (points.norm(dim=1) - gan.RADIUS).abs().mean() < 0.4
    quadrants = 2 * (points[:, 0] > 0) + (points[:, 1] > 0)
    assert torch.bincount(quadrants, minlength=4).min() > 100


def test_the_fit_finds_the_truth_within_its_error_bars():
    for name, (estimate, error) in lbfgs_fit.main().items():
        assert abs(estimate - lbfgs_fit.TRUTH[name]) < 3 * error < 0.1
