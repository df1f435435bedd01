"""Holds each of a rank's collectives against the other rank's."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from shapesafe.dryrun.problems import Problem, undecided
from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.ranks import doubts
from shapesafe.dryrun.script.ranks.messages import END, Arrival, Collective, Evidence
from shapesafe.dryrun.script.ranks.peer import Halted, Peer
from shapesafe.dryrun.script.ranks.skipping import Skipping
from shapesafe.dryrun.script.sandbox.overlay import Overlay
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.sites import Owner, Site, current_site, owner_of, stack

_ADVICE = "Every rank of a group must make the same collectives, in the same order."


class Lockstep:
    def __init__(
        self,
        peer: Peer,
        size: int,
        session: ScriptSession,
        progress: LoopProgress,
        overlay: Overlay,
        decisions: doubts.Decisions,
    ) -> None:
        self.rank, self.other = (0, size - 1) if peer.is_first else (size - 1, 0)
        self.size = size
        self._peer, self._session, self._progress, self._overlay = peer, session, progress, overlay
        self._decisions = decisions
        self.skipping = Skipping(progress, self._exchange, self._repeat)
        self._questions = made_up.questions[0]
        self._site: Site | None = None
        self._doubt: str | None = None
        self._earlier_mispairing: str | None = None
        """The first pair of collectives from different lines, since the latest from one line."""
        self._pending: Problem | None = None
        """A mismatch that was met while an exception was being handled."""
        self._is_halted = False

    def meet(self, call: Collective, tensors: Sequence[object] = ()) -> Any:
        """Returns the other rank's payload. Raises `Halted` if its call does not fit this one."""
        if self._pending is not None:
            return None
        if self.skipping.repeated is None:
            self._site = current_site()
        own = Arrival(
            call,
            _place(),
            self.skipping.positions(),
            self._decisions.steered,
            self._overlay.shared_state(),
        )
        other = self._exchange(own)
        while not isinstance(other, Arrival):  # It offers to skip, and has to run on.
            other = self._exchange(own)
        self._overlay.merge_state(other.written)
        if not _are_alike(call, other.call) or not _have_one_size(call, other.call):
            return self._report_mismatch(own, other, tensors)
        if self._peer.has_stopped and call is not END:
            raise Halted
        if doubts.are_steered_apart(own.steered, other.steered):
            self._doubt = doubts.STEERED_APART
        if own.place == other.place:
            self._earlier_mispairing = None
        elif self._earlier_mispairing is None:
            self._earlier_mispairing = (
                f"Before that, {call.name} of rank {self.rank} at {own.place} was paired with "
                f"that of rank {self.other} at {other.place}."
            )
        self.skipping.note(call, own.loops, other.loops)
        self._decisions.outcomes, self._questions = {}, made_up.questions[0]
        return other.call.payload

    def end(self) -> None:
        """The script has come to its end on this rank."""
        self.meet(END)
        if self._pending is not None:
            self._session.report(self._pending)

    def _repeat(self, call: Collective) -> None:
        self.meet(call)

    def _exchange(self, message: object) -> Any:
        if self._is_halted:  # The script has caught it.
            raise Halted
        return None if self._pending is not None else self._peer.exchange(message)

    def _report_mismatch(self, own: Arrival, other: Arrival, tensors: Sequence[object]) -> None:
        """Both ranks come to the same verdict, and the one that is more to blame reports it."""
        is_about_sizes = _are_alike(own.call, other.call)
        mine = self._evidence(tensors if is_about_sizes else None)
        theirs: Evidence = self._exchange(mine)
        text = self._sizes_text(own, other) if is_about_sizes else self._order_text(own, other)
        problem = Problem(self._site, "collective", text, notes=self._notes(is_about_sizes))
        doubt = doubts.shared_doubt((own, mine), (other, theirs))
        if mine.handled and not (theirs.handled and self.rank):
            # As in a `finally`: let the exception go on, for it is the first fault.
            self._pending = undecided(problem, f"rank {self.rank} is handling {mine.handled}")
            return
        if not theirs.handled and _reporting_priority(own, self.rank) > _reporting_priority(
            other, self.other
        ):
            if doubt is not None:
                self._session.report(undecided(problem, doubt))
            else:
                self._session.report(problem, "error")
        self._is_halted = True
        raise Halted

    def _evidence(self, tensors: Sequence[object] | None) -> Evidence:
        session, progress, skipping = self._session, self._progress, self.skipping
        doubt = "the ranks skipped different iterations" if skipping.is_out_of_step else self._doubt
        if tensors is None:
            doubt = doubt or doubts.control_doubt(session, progress)
        else:
            doubt = doubt or doubts.size_doubt(session, progress, tensors)
        handled = sys.exception()
        is_fault = isinstance(handled, Exception) and not isinstance(handled, StopIteration)
        return Evidence(
            outcomes=self._decisions.outcomes,
            skipped_alone=frozenset(skipping.alone),
            questions=made_up.questions[0] - self._questions,
            is_in_library=doubts.is_in_library(),
            doubt=doubt,
            handled=type(handled).__name__ if is_fault else None,
            repeated=skipping.repeated,
        )

    def _order_text(self, own: Arrival, other: Arrival) -> str:
        here = f"rank {self.rank} waits here in {_named(own.call, other.call)}"
        if other.call.kind == END.kind:
            return f"{here}, which rank {self.other} never reaches"
        there = f"{_named(other.call, own.call)}, at {other.place}"
        return f"{here}, while rank {self.other} waits in {there}"

    def _sizes_text(self, own: Arrival, other: Arrival) -> str:
        there = "" if own.place == other.place else f", at {other.place}"
        return (
            f"{own.call.name} needs sizes that agree, got {own.call.given} on rank {self.rank} "
            f"and {other.call.given} on rank {self.other}{there}"
        )

    def _notes(self, is_about_sizes: bool) -> tuple[str, ...]:
        notes = [self._earlier_mispairing] if self._earlier_mispairing else []
        if lengths := self.skipping.lengths:
            notes.append(
                f"A loop has {lengths[0]:,} iterations on rank {self.rank} and {lengths[1]:,} on "
                f"rank {self.other}. Give every rank as many batches, or use DDP's join()."
            )
        elif is_about_sizes:
            notes.append("Pad the tensors to one size, or use all_gather_object.")
        else:
            notes.append(_ADVICE)
        context = self._progress.context()
        return (*notes, f"when: {', '.join(context)}") if context else tuple(notes)


def _are_alike(one: Collective, other: Collective) -> bool:
    return (one.kind, one.group, one.root) == (other.kind, other.group, other.root)


def _have_one_size(one: Collective, other: Collective) -> bool:
    pairs = (one.offers, other.expects), (other.offers, one.expects)
    return all(a is None or b is None or a == b for a, b in pairs)


def _reporting_priority(arrival: Arrival, rank: int) -> tuple[bool, ...]:
    """The extra call is likelier the script's own than DDP's, and the first rank's."""
    kind = arrival.call.kind
    return kind != END.kind, not kind.startswith("ddp"), rank == 0


def _named(call: Collective, other: Collective) -> str:
    if call.kind != other.kind:
        return call.name
    if call.group != other.group:
        return f"{call.name} of another group"
    return f"{call.name} with rank {call.root} as its root"


def _place() -> str:
    """The user's line, with the one that called it, as a helper can serve many."""
    sites = (site for site in stack(sys._getframe(1)) if owner_of(site.file) is Owner.USER)
    places = [f"{os.path.basename(s.file)}:{s.line}" for s, _ in zip(sites, range(2), strict=False)]
    return " from ".join(places)
