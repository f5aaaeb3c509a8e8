"""Asking for the missing sets concurrently, and saving each reply as it arrives."""

import json
import time
from collections import Counter, deque
from threading import Condition, Thread

from lexiscope.jobs.descriptors.generation.record import ACCEPTED, GenerationRecord
from lexiscope.jobs.descriptors.generation.replies import Reply, UnusableReply
from lexiscope.jobs.descriptors.generation.server import NotSent, Server
from lexiscope.store.common import clock
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Advance, Reporter, counted

# An LLM that refuses everything should not be paid for every attempt at every set.
MAX_FAILED_SETS_IN_A_ROW = 4


class RequestPool:
    def __init__(
        self, server: Server, record: GenerationRecord, attempts: int, reporter: Reporter
    ) -> None:
        self._server = server
        self._record = record
        self._attempts = attempts
        self._reporter = reporter
        self._stopping = server.stopping
        self._changed = Condition()
        self._working = 0
        self._failed_in_a_row = 0
        self.counts: Counter[str] = Counter()
        self.unusable: list[UnusableReply] = []
        self.error: Exception | None = None

    def run(self, set_names: list[str], concurrency: int) -> None:
        """The threads save the replies, because Ctrl-C never interrupts them."""
        waiting = deque(set_names)
        with self._reporter.progress("Generating sets", len(set_names)) as advance:
            try:
                for _ in range(min(concurrency, len(set_names))):
                    # Daemons, so that a second Ctrl-C ends the process.
                    Thread(target=self._work, args=(waiting, advance), daemon=True).start()
                self._wait(waiting)
            except KeyboardInterrupt:
                self._stopping.set()
                self._reporter.note(
                    f"Waiting for {counted(self._working, 'request')} already sent, to save the "
                    "replies; press Ctrl-C again to abandon them"
                )
                self._wait(waiting)
                raise
            finally:
                self._stopping.set()
                self._record.close()

    def _wait(self, waiting: deque[str]) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: not self._working and (self._stopping.is_set() or not waiting)
            )

    def _work(self, waiting: deque[str], advance: Advance) -> None:
        while True:
            with self._changed:
                if self._stopping.is_set() or not waiting:
                    return
                name = waiting.popleft()
                self._working += 1
            try:
                done = self._get_set(name)
                with self._changed:
                    advance(done)
                    self._failed_in_a_row = 0 if done else self._failed_in_a_row + 1
                    if self._failed_in_a_row >= MAX_FAILED_SETS_IN_A_ROW:
                        self._stopping.set()
            except Exception as error:  # raised by the job, once the other replies are in
                self.error = self.error or error
                self._stopping.set()
            with self._changed:
                self._working -= 1
                self._changed.notify_all()

    def _get_set(self, name: str) -> bool:
        try:
            return any(self._ask_once(name) for _ in range(self._attempts))
        except NotSent:
            return False

    def _ask_once(self, name: str) -> bool:
        request = self._record.request
        requested_at, started = clock.now(), time.perf_counter()
        response, with_schema = self._server.ask(request)
        reply = Reply.from_response(response)
        try:
            pairs, fault = reply.descriptors(request.classes, request.count), None
        except UnusableReply as unusable:
            pairs, fault = None, unusable
        settings = {key: value for key, value in vars(request).items() if key != "prompt"}
        row = {
            "set_name": name,
            "outcome": fault.outcome if fault else ACCEPTED,
            "problem": str(fault) if fault else None,
            "llm": reply.llm or request.model,
            "server": self._server.address,
            "prompt": request.prompt,
            "settings": json.dumps(settings | {"schema": with_schema}, ensure_ascii=False),
            "reply": reply.text or reply.refusal,
            "response": response,
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": reply.completion_tokens,
            "requested_at": requested_at,
            "seconds": time.perf_counter() - started,
        }
        try:
            self._record.save(row, pairs)
        except OSError as error:
            self._reporter.note(f"This reply for {name} could not be saved: {reply.text!r}")
            raise LexiscopeError(f"cannot write to the store: {error}") from error
        with self._changed:
            self.unusable += [fault] if fault else []
            self.counts.update(
                sets=int(not fault),
                replies=1,
                prompt_tokens=reply.prompt_tokens or 0,
                completion_tokens=reply.completion_tokens or 0,
            )
        return not fault
