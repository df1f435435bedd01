"""The annotated models run, and the static checker knows every tensor in them."""

from pathlib import Path

import pytest

from examples import llama, unet, vit
from tests.static.harness import analyse


def test_decoding_with_the_cache_gives_the_same_logits():
    assert llama.main() < 1e-4


def test_the_image_models_take_odd_sizes():
    assert unet.main() == (2, 5, 37, 50)
    assert vit.main() == (2, 10)


@pytest.mark.parametrize(
    ("example", "symbolic"),
    [
        (llama, "[batch, seq, 100]"),
        (unet, "[batch, 32, height//4, width//4]"),
        (vit, "[batch, (height//4)*(width//4)+1, 32]"),
    ],
)
def test_every_tensor_has_a_known_shape(example, symbolic):
    analysis = analyse(Path(example.__file__))
    assert analysis.findings == []
    assert analysis.coverage.known == analysis.coverage.total > 10
    assert not [one for one in analysis.types.values() if "?" in one.text]
    assert any(symbolic in one.text for one in analysis.types.values())
