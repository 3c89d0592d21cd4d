"""The calls that wait at a service, and whose turn it is. Callers take turns, however much each sends."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import grpc

from grail_services.monitoring import metrics
from grail_services.rpc.channel import Busy, check_wanted

UNREAD, UNREAD_OF_A_CALLER = 256, 128  # calls that may wait without a place. Each costs only a thread.
RECENT_SECONDS = 5  # for which a caller counts as present after its last turn
LONGEST_PIECE_SECONDS = 0.25  # after which a piece of computation no longer has the processor to itself
BATCH, BATCH_OF_A_CALLER = 128, 4  # calls. The second holds while other callers are present.
REPLY_SECONDS = 0.02  # at most, for the replies of one batch to go out before the next batch begins
POLL_SECONDS = 0.25
Answer = Callable[[Sequence[Any]], Sequence[Any]]  # for each request, its reply or its error

_hand_over: ContextVar[Callable[[], None] | None] = ContextVar("hand_over", default=None)


def give_way(context: grpc.ServicerContext) -> None:
    """Call this between pieces of long work. It lets other callers go first, and stops if ours has gone."""
    if hand_over := _hand_over.get():
        hand_over()
    check_wanted(context)


@dataclass(eq=False)
class Call:
    caller: Hashable
    context: grpc.ServicerContext
    arrived: float = field(default_factory=time.monotonic)
    is_small: bool = False
    has_place: bool = False
    batch_key: Hashable = None  # calls with the same key are answered together
    request: Any = None
    reply: Any = None  # or the error, once its batch has been answered
    woken: threading.Event = field(default_factory=threading.Event)

    @property
    def line(self) -> Hashable:
        """A caller's small calls do not wait for its large ones."""
        return self.caller, self.is_small


class CallQueue:
    """A call first gets a place, which bounds the requests in memory, and then turns, which bound the work.

    A free turn goes to the caller that has waited longest for one. While several are present, none gets
    every turn. Work that `computes` in this process then runs one piece at a time, since two threads that
    share the interpreter slow a short call far more than waiting for one piece does.
    """

    def __init__(
        self, service: str, running: int, waiting: int, seconds: float = 0, *, computes: bool = False
    ) -> None:
        """`seconds` is how long a call may wait for a place."""
        self._service, self._running, self._seconds, self._computes = service, running, seconds, computes
        self._places = running + waiting
        self.most_calls = 2 * self._places + UNREAD
        self._changing = threading.Lock()
        self._present, self._placed = Counter[Hashable](), Counter[Hashable]()
        self._unplaced: list[Call] = []
        self._waiting: list[Call] = []
        self._holders: dict[Call, float] = {}  # with when the turn began
        self._served: dict[Hashable, float] = {}  # when each recent line last had a turn, earliest first
        self._replying: set[Call] = set()  # of the last batch
        self._replied = threading.Condition(self._changing)
        self._depth = metrics.QUEUE_DEPTH.labels(service)

    @contextmanager
    def place(self, caller: Hashable, context: grpc.ServicerContext) -> Iterator[Call]:
        call, full = Call(caller, context), f"The {self._service} service is full. Try again after a pause."
        with self._changing:
            most = self.most_calls - self._places * bool(self._present[caller])
            if self._present.total() >= most or self._present[caller] >= self._places + UNREAD_OF_A_CALLER:
                raise Busy(full)
            self._present[caller] += 1
            self._unplaced.append(call)
            self._share_places()
        try:
            if not self._wait(call, self._seconds):
                raise Busy(full)
            yield call
        finally:
            with self._changing:
                _count_down(self._present, caller)
                if call in self._unplaced:
                    self._unplaced.remove(call)
                self._vacate(call)
                self._end_turn(call)
                self._replying.discard(call)
                if not self._replying:
                    self._replied.notify_all()

    def replies(self, call: Call, answer: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """The call holds a turn while it makes a reply, and none while its caller reads that."""
        _hand_over.set(lambda: self._await_turn(call))
        try:
            self._await_turn(call)
            for reply in answer():
                with self._changing:
                    self._end_turn(call)
                yield reply
                self._await_turn(call)
        finally:
            _hand_over.set(None)

    def reply(self, call: Call, answer: Callable[[], Any]) -> Any:
        return next(self.replies(call, lambda: iter([answer()])))

    def reply_in_batch(self, call: Call, key: Hashable, request: Any, answer: Answer) -> Any:
        """Whichever call gets the turn answers those that wait with its key. None waits for company."""
        with self._changing:
            call.batch_key, call.request = key, request
            self._vacate(call)  # its request is small
        self._await_turn(call)
        if call.reply is None:
            batch = self._gather(call)
            try:
                replies = answer([one.request for one in batch])
            except Exception as error:
                replies = [error] * len(batch)
            with self._changing:
                self._replying = set(batch)
                self._end_turn(call)
                for one, reply in zip(batch, replies, strict=True):
                    one.reply = reply
                    one.woken.set()
        if isinstance(call.reply, Exception):
            raise call.reply
        return call.reply

    def _await_turn(self, call: Call) -> None:
        """Gives up any turn that the call holds, and waits for its next."""
        with self._changing:
            call.woken.clear()
            self._waiting.append(call)
            if self._holders.pop(call, None) is not None:
                self._note_served(call)
            self._share_turns()
        self._wait(call, float("inf"))

    def _wait(self, call: Call, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        if not call.woken.is_set():
            with self._depth.track_inprogress():
                while not call.woken.wait(min(POLL_SECONDS, deadline - time.monotonic())):
                    check_wanted(call.context)
                    if time.monotonic() >= deadline:
                        return False
                    with self._changing:
                        self._share_turns()  # a long piece may have lost its claim meanwhile
        check_wanted(call.context)
        return True

    def _gather(self, first: Call) -> list[Call]:
        """Replies go out first. They need the interpreter too, and would slow a batch as it slowed them."""
        with self._changing:
            self._replied.wait_for(lambda: not self._replying, REPLY_SECONDS)
            self._replying.clear()
            batch, shares = [first], Counter([first.line])
            most = BATCH_OF_A_CALLER if len(self._served) > 1 else BATCH
            for call in sorted(self._waiting, key=self._rank):
                if call.batch_key == first.batch_key and shares[call.line] < most and len(batch) < BATCH:
                    batch.append(call)
                    shares[call.line] += 1
                    self._waiting.remove(call)
                    self._note_served(call)
            return batch

    # The rest is called under the lock.

    def _share_places(self) -> None:
        """A caller with no place gets one even in a full service, which may then hold twice its places."""
        while self._unplaced:
            call = min(self._unplaced, key=lambda one: self._placed.get(one.caller, 0))
            if self._placed.total() >= self._places * (1 if self._placed[call.caller] else 2):
                return
            self._unplaced.remove(call)
            self._placed[call.caller] += 1
            call.has_place = True
            call.woken.set()

    def _vacate(self, call: Call) -> None:
        if call.has_place:
            call.has_place = False
            _count_down(self._placed, call.caller)
            self._share_places()

    def _end_turn(self, call: Call) -> None:
        if call in self._waiting:
            self._waiting.remove(call)
        if self._holders.pop(call, None) is not None:
            self._note_served(call)
            self._share_turns()

    def _share_turns(self) -> None:
        now = time.monotonic()
        while self._served and now - self._served[line := next(iter(self._served))] > RECENT_SECONDS:
            del self._served[line]
        while self._waiting and len(self._holders) < self._running:
            lines = (one.line for one in chain(self._holders, self._waiting))
            is_shared = len(self._served) > 1 or len({*self._served, *lines}) > 1
            is_busy = now - max(self._holders.values(), default=-float("inf")) < LONGEST_PIECE_SECONDS
            if is_shared and is_busy and self._computes:
                return
            held, keys = Counter(one.line for one in self._holders), {one.batch_key for one in self._holders}
            most = max(self._running - is_shared, 1)
            free = [
                one
                for one in self._waiting
                if held[one.line] < most and (one.batch_key is None or one.batch_key not in keys)
            ]
            if not free:
                return
            call = min(free, key=self._rank)
            self._waiting.remove(call)
            self._holders[call] = now
            self._note_served(call)
            call.woken.set()

    def _rank(self, call: Call) -> tuple[float, float]:
        return max(self._served.get(call.line, 0), call.arrived), call.arrived

    def _note_served(self, call: Call) -> None:
        self._served.pop(call.line, None)
        self._served[call.line] = time.monotonic()


def _count_down(counts: Counter[Hashable], key: Hashable) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
