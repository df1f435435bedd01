"""torchvision: `weights=` loads nothing, as the builder has made the model that they fit."""

from collections.abc import Callable
from typing import Any, Final, NoReturn

from torch import nn

from shapesafe.dryrun.fake.errors import Undecidable


class _Weights(dict[str, Any]):
    """Stands for a state dict that fits."""

    def __missing__(self, key: str) -> NoReturn:
        raise Undecidable(f"it needs {key!r} of torchvision's weights, which were not downloaded")

    __delitem__ = __missing__

    def pop(self, key: str, *default: Any) -> Any:
        return default[0] if default else self[key]


def _adapt(api: Any) -> None:
    load = nn.Module.load_state_dict

    def load_state_dict(module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        given = module.state_dict() if isinstance(state_dict, _Weights) else state_dict
        return load(module, given, *args, **kwargs)

    api.WeightsEnum.get_state_dict = lambda weights, *args, **kwargs: _Weights()
    nn.Module.load_state_dict = load_state_dict  # type: ignore[assignment]


ADAPTERS: Final[dict[str, Callable[[Any], None]]] = {"torchvision.models._api": _adapt}
