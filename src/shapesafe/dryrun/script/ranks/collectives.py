"""torch's collectives on tensors. Each public method stands for the function with its name."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, distributed

from shapesafe.dryrun.fake.errors import Refusal, Undecidable
from shapesafe.dryrun.fake.layout import dtype_name
from shapesafe.dryrun.script.ranks import contents
from shapesafe.dryrun.script.ranks.contents import Payload, size_of
from shapesafe.dryrun.script.ranks.groups import Done, Groups, RankGroup
from shapesafe.dryrun.script.ranks.messages import Collective
from shapesafe.torch_compat.sharding import is_sharded

_SUM: Any = distributed.ReduceOp.SUM if distributed.is_available() else None
Work = Done | None


class Collectives:
    def __init__(self, groups: Groups) -> None:
        self._groups, self._session = groups, groups.session

    def barrier(self, group: Any = None, async_op: bool = False, *_: Any, **options: Any) -> Work:
        if known := self._groups.of(group):
            self._groups.meet(known, Collective(name="barrier", kind="barrier", is_async=async_op))
        return _work(async_op)

    def monitored_barrier(self, group: Any = None, *_: Any, **options: Any) -> None:
        self.barrier(group)

    def all_reduce(
        self, tensor: Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False
    ) -> Work:
        if known := self._groups.of(group):
            self._write(tensor, self._reduced("all_reduce", known, [tensor], op, async_op))
        return _work(async_op, tensor)

    def reduce(
        self,
        tensor: Tensor,
        dst: int | None = None,
        op: Any = _SUM,
        group: Any = None,
        async_op: bool = False,
        group_dst: int | None = None,
    ) -> Work:
        if known := self._groups.of(group):
            root = known.root(dst, group_dst)
            result = self._reduced("reduce", known, [tensor], op, async_op, root)
            if root == known.own:
                self._write(tensor, result)
        return _work(async_op, tensor)

    def reduce_scatter(
        self,
        output: Tensor,
        input_list: list[Tensor],
        op: Any = _SUM,
        group: Any = None,
        async_op: bool = False,
    ) -> Work:
        if known := self._groups.of(group):
            _check_list(input_list, output, known)
            whole = self._reduced("reduce_scatter", known, input_list, op, async_op)
            start = sum(map(size_of, input_list[: known.own]))
            self._write(output, contents.part_of(whole, start, size_of(output)))
        return _work(async_op, output)

    def reduce_scatter_tensor(
        self,
        output: Tensor,
        input: Tensor,
        op: Any = _SUM,
        group: Any = None,
        async_op: bool = False,
    ) -> Work:
        if known := self._groups.of(group):
            _check_whole(input, output, known)
            whole, size = (
                self._reduced("reduce_scatter", known, [input], op, async_op),
                size_of(output),
            )
            self._write(output, contents.part_of(whole, known.own * size, size))
        return _work(async_op, output)

    def broadcast(
        self,
        tensor: Tensor,
        src: int | None = None,
        group: Any = None,
        async_op: bool = False,
        group_src: int | None = None,
    ) -> Work:
        if known := self._groups.of(group):
            root, size = known.root(src, group_src), size_of(_plain(tensor))
            own = self._read(tensor)
            other = self._meet("broadcast", known, [tensor], async_op, own, size, size, root)
            if root != known.own:
                self._write(tensor, _from(root, known, own, other))
        return _work(async_op, tensor)

    def all_gather(
        self, tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
    ) -> Work:
        if known := self._groups.of(group):
            _check_list(tensor_list, tensor, known)
            self._gather("all_gather", known, tensor_list, tensor, async_op)
        return _work(async_op, *tensor_list)

    def gather(
        self,
        tensor: Tensor,
        gather_list: list[Tensor] | None = None,
        dst: int | None = None,
        group: Any = None,
        async_op: bool = False,
        group_dst: int | None = None,
    ) -> Work:
        if known := self._groups.of(group):
            if (root := known.root(dst, group_dst)) == known.own:
                _check_list(gather_list, tensor, known)
            elif gather_list:
                raise Refusal("takes a list only on the rank that gathers", "collective")
            self._gather("gather", known, gather_list or [], tensor, async_op, root)
        return _work(async_op, *gather_list or ())

    def all_gather_into_tensor(
        self, output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
    ) -> Work:
        if known := self._groups.of(group):
            _check_whole(output_tensor, input_tensor, known)
            own, size = self._read(input_tensor), size_of(input_tensor)
            tensors = [input_tensor, output_tensor]
            other = self._meet("all_gather", known, tensors, async_op, own, size, size)
            parts = [own] if own.data is None else _of_all(known, own, other)
            self._write(output_tensor, contents.joined(parts))
        return _work(async_op, output_tensor)

    def scatter(
        self,
        tensor: Tensor,
        scatter_list: list[Tensor] | None = None,
        src: int | None = None,
        group: Any = None,
        async_op: bool = False,
        group_src: int | None = None,
    ) -> Work:
        if known := self._groups.of(group):
            kept = sent = Payload()
            if (root := known.root(src, group_src)) == known.own:
                _check_list(scatter_list, tensor, known)
                assert scatter_list is not None
                kept, sent = (self._read(scatter_list[i or 0]) for i in (root, known.other))
            size = size_of(_plain(tensor))
            other = self._meet("scatter", known, [tensor], async_op, sent, size, size, root)
            self._write(tensor, _from(root, known, kept, other))
        return _work(async_op, tensor)

    def all_to_all(
        self,
        output_tensor_list: list[Tensor],
        input_tensor_list: list[Tensor],
        group: Any = None,
        async_op: bool = False,
    ) -> Work:
        if known := self._groups.of(group):
            inputs, outputs = input_tensor_list, output_tensor_list
            _check_length(inputs, known)
            _check_length(outputs, known)
            sent, taken = inputs[known.other or 0], outputs[known.other or 0]
            own, sizes = self._read(inputs[known.own]), (size_of(sent), size_of(taken))
            other = self._meet(
                "all_to_all", known, [sent, taken], async_op, self._read(sent), *sizes
            )
            for output, part in zip(outputs, _of_all(known, own, other), strict=True):
                self._write(output, part)
        return _work(async_op, *output_tensor_list)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int] | None = None,
        input_split_sizes: Sequence[int] | None = None,
        group: Any = None,
        async_op: bool = False,
    ) -> Work:
        if known := self._groups.of(group):
            sent = _split(input, input_split_sizes, known)
            taken = _split(output, output_split_sizes, known)
            whole, peer = self._read(input), known.other or 0
            own, part = (contents.part_of(whole, sum(sent[:i]), sent[i]) for i in (known.own, peer))
            tensors = [input, output]
            other = self._meet(
                "all_to_all", known, tensors, async_op, part, sent[peer], taken[peer]
            )
            self._write(output, contents.joined(_of_all(known, own, other)))
        return _work(async_op, output)

    def send(self, tensor: Tensor, dst: Any = None, group: Any = None, *_: Any, **__: Any) -> None:
        self._groups.cannot_check("send and recv are not compared between ranks")
        if known := self._groups.of(group):
            known.check_device([tensor])

    def isend(self, *args: Any, **kwargs: Any) -> Done:
        self.send(*args, **kwargs)
        return Done([])

    def recv(self, tensor: Tensor, src: Any = None, group: Any = None, *_: Any, **__: Any) -> Any:
        self.send(tensor, src, group)
        self._write(tensor, Payload())
        return src or 0

    def irecv(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Done:
        self.recv(tensor, *args, **kwargs)
        return Done([tensor])

    def batch_isend_irecv(self, p2p_op_list: list[Any]) -> list[Done]:
        return [each.op(each.tensor, each.peer, each.group) for each in p2p_op_list]

    all_gather_single = all_gather_into_tensor
    reduce_scatter_single = reduce_scatter_tensor

    def _reduced(
        self,
        name: str,
        group: RankGroup,
        tensors: Sequence[Tensor],
        op: Any,
        is_async: bool,
        root: int | None = None,
    ) -> Payload:
        own = contents.joined([self._read(tensor) for tensor in tensors])
        size = sum(map(size_of, tensors))
        other = self._meet(name, group, tensors, is_async, own, size, size, root)
        pair = [own, other or own.of_another_rank()]
        first, last = reversed(pair) if other and group.own else pair
        return contents.reduced(first, last, group.size, op, tensors[0].dtype)

    def _gather(
        self,
        name: str,
        group: RankGroup,
        outputs: list[Tensor],
        tensor: Tensor,
        is_async: bool,
        root: int | None = None,
    ) -> None:
        own, size = self._read(tensor), size_of(tensor)
        expects = size_of(outputs[group.other or 0]) if outputs else size
        other = self._meet(name, group, [tensor, *outputs[:1]], is_async, own, size, expects, root)
        for output, part in zip(outputs, _of_all(group, own, other), strict=False):
            self._write(output, part)

    def _meet(
        self,
        name: str,
        group: RankGroup,
        tensors: Sequence[Tensor],
        is_async: bool,
        payload: Payload,
        offers: int,
        expects: int,
        root: int | None = None,
    ) -> Payload | None:
        call = Collective(
            name=name,
            kind=name,
            root=None if root is None else group.ranks[root],
            is_async=is_async,
            offers=offers,
            expects=expects,
            given=_type_of(tensors[0]),
            payload=payload,
        )
        other: Payload | None = self._groups.meet(group, call, tensors)
        return other

    def _read(self, tensor: Tensor) -> Payload:
        return contents.read(self._session, _plain(tensor))

    def _write(self, tensor: Tensor, values: Payload) -> None:
        contents.write(self._session, _plain(tensor), values)


def _work(is_async: bool, *tensors: Tensor) -> Work:
    return Done(tensors) if is_async else None


def _plain(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise Refusal(f"needs a tensor, got {type(tensor).__name__}", "collective")
    if is_sharded(tensor):
        raise Undecidable("it gives a DTensor to a collective")
    return tensor


def _type_of(tensor: Tensor) -> str:
    return f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"


def _from(position: int, group: RankGroup, own: Payload, other: Payload | None) -> Payload:
    """What the rank at this position has sent."""
    if position == group.own:
        return own
    if other is None:
        return own.of_another_rank()
    return other if position == group.other else (own if group.own else other).of_another_rank()


def _of_all(group: RankGroup, own: Payload, other: Payload | None) -> list[Payload]:
    return [_from(position, group, own, other) for position in range(group.size)]


def _check_length(tensors: object, group: RankGroup) -> None:
    if not isinstance(tensors, list) or len(tensors) != group.size:
        got = len(tensors) if isinstance(tensors, list) else type(tensors).__name__
        raise Refusal(f"needs a list of {group.size} tensors, one a rank, got {got}", "collective")


def _check_list(tensors: list[Tensor] | None, tensor: Tensor, group: RankGroup) -> None:
    """NCCL lets the other ranks' tensors have other sizes."""
    _check_length(tensors, group)
    assert tensors is not None
    for item in tensors if group.backend == "gloo" else [tensors[group.own]]:
        if (_plain(item).numel(), item.dtype) != (_plain(tensor).numel(), tensor.dtype):
            code: Any = "shape" if item.dtype == tensor.dtype else "dtype"
            raise Refusal(f"needs a list of {_type_of(tensor)}, got {_type_of(item)} in it", code)


def _check_whole(whole: Tensor, part: Tensor, group: RankGroup) -> None:
    if _plain(whole).numel() != _plain(part).numel() * group.size:
        raise Refusal(f"needs {group.size} times {_type_of(part)}, got {_type_of(whole)}")


def _split(tensor: Tensor, rows: Sequence[int] | None, group: RankGroup) -> list[int]:
    """The bytes for each rank."""
    rows = rows or [len(tensor) // group.size] * group.size
    if len(rows) != group.size or sum(rows) != len(tensor):
        raise Refusal(f"cannot split {_type_of(tensor)} among {group.size} ranks as it is asked to")
    return [int(count) * size_of(tensor) // max(len(tensor), 1) for count in rows]
