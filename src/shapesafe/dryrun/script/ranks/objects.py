"""torch's collectives on objects. Each public method stands for the function with its name."""

import pickle
from typing import Any, Final

from shapesafe.dryrun.fake.errors import Refusal, Undecidable
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.ranks.groups import Groups, RankGroup
from shapesafe.dryrun.script.ranks.messages import Collective
from shapesafe.dryrun.sites import current_site, frame_outside_torch

NOT_RUN: Final = "only the first and the last rank ran"


class ObjectCollectives:
    def __init__(self, groups: Groups, progress: LoopProgress) -> None:
        self._groups, self._progress = groups, progress

    def all_gather_object(
        self, object_list: list[Any], obj: object, group: Any = None, weights_only: bool = False
    ) -> None:
        if known := self._groups.of(group):
            self._gather("all_gather_object", known, object_list, obj, None)

    def gather_object(
        self,
        obj: object,
        object_gather_list: list[Any] | None = None,
        dst: int | None = None,
        group: Any = None,
        group_dst: int | None = None,
        weights_only: bool = False,
    ) -> None:
        if known := self._groups.of(group):
            root = known.root(dst, group_dst)
            if (root == known.own) != bool(object_gather_list):
                raise Refusal("needs a list on the rank that gathers, and only there", "collective")
            self._gather("gather_object", known, object_gather_list, obj, root)

    def broadcast_object_list(
        self,
        object_list: list[Any],
        src: int | None = None,
        group: Any = None,
        device: object = None,
        group_src: int | None = None,
        weights_only: bool = False,
    ) -> None:
        if known := self._groups.of(group):
            root = known.root(src, group_src)
            sent = list(object_list) if root == known.own else None
            data = self._meet("broadcast_object_list", known, sent, root, len(object_list))
            if root != known.own:
                object_list[:] = _sent_by(root, known, data)

    def scatter_object_list(
        self,
        scatter_object_output_list: list[Any],
        scatter_object_input_list: list[Any] | None = None,
        src: int | None = None,
        group: Any = None,
        group_src: int | None = None,
        weights_only: bool = False,
    ) -> None:
        if known := self._groups.of(group):
            root, inputs = known.root(src, group_src), scatter_object_input_list or []
            if root == known.own and len(inputs) != known.size:
                raise Refusal(f"needs {known.size} objects, got {len(inputs)}", "collective")
            sent = inputs[known.other or 0] if root == known.own else None
            data = self._meet("scatter_object_list", known, sent, root)
            own = inputs[root] if root == known.own else _sent_by(root, known, data)
            scatter_object_output_list[0] = own

    def send_object_list(self, *args: Any, **kwargs: Any) -> None:
        raise Undecidable("objects that one rank sends to another are not followed")

    recv_object_list = send_object_list

    def _gather(
        self,
        name: str,
        group: RankGroup,
        outputs: list[Any] | None,
        value: object,
        root: int | None,
    ) -> None:
        other = self._meet(name, group, value, root)
        if outputs is None:
            return
        if len(outputs) < group.size:
            text = f"needs a list of {group.size} items, one a rank, got {len(outputs)}"
            raise Refusal(text, "collective")
        own = pickle.dumps(value)
        outputs[: group.size] = [pickle.loads(own if group.own else other or own)] * group.size
        outputs[group.own] = pickle.loads(own)
        if other is not None and group.other is not None:
            outputs[group.other] = pickle.loads(other)
        if group.size > 1 + (other is not None):
            self._progress.uncertainty.add(self._names_of(outputs), NOT_RUN)

    def _names_of(self, outputs: list[Any]) -> set[str]:
        """Those by which the user's code knows the list, or gets it from a library."""
        frame = frame_outside_torch()
        if frame.f_code.co_filename in self._progress.program.trees:
            variables = frame.f_globals | dict(frame.f_locals)
            if names := {name for name, value in variables.items() if value is outputs}:
                return names
        site = current_site()
        return self._progress.program.results_at(site.file, site.line) if site else set()

    def _meet(
        self,
        name: str,
        group: RankGroup,
        value: object,
        root: int | None,
        length: int | None = None,
    ) -> bytes | None:
        call = Collective(
            name=name,
            kind=name,
            root=None if root is None else group.ranks[root],
            offers=length,
            expects=length,
            given=f"a list of {length}",
            payload=pickle.dumps(value),
        )
        data: bytes | None = self._groups.meet(group, call)
        return data


def _sent_by(root: int, group: RankGroup, data: bytes | None) -> Any:
    if root != group.other or data is None:
        raise Undecidable(f"it needs objects from rank {group.ranks[root]}, and {NOT_RUN}")
    return pickle.loads(data)
