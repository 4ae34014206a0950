"""Answers states in this process, and tells a row's own fault from the backend's."""

import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue

from sayso import tasks
from sayso.backends import open_service
from sayso.content import Content
from sayso.errors import InvalidRequestError, ProviderError, SaysoError
from sayso.labelling.backlog import Item
from sayso.labelling.outcomes import Outcome
from sayso.rubric import Rubric
from sayso.settings import Settings

Finished = dict[str, bytes]
"""Outcomes, by the key of their state."""

_SECONDS_BETWEEN_CHECKPOINTS = 0.5
# What a server may answer to one text and not to another. Any other status is about the server or the key.
_STATUSES_OF_A_ROW = (400, 413, 422, 500)


class Worker:
    def __init__(self, settings: Settings, rubric: Rubric) -> None:
        self._rubric = rubric
        self._service = open_service(settings)
        self._harmless: Content = "Hello."
        self._has_answered = False

    def answer(self, items: Iterable[Item]) -> Generator[Finished, None, None]:
        """Twice a second, yields what has finished.

        This is `system_one_many` without its order, in which one slow row would keep many finished ones unsaved.
        """
        waiting, ended = iter(items), SimpleQueue[Future[Outcome]]()
        in_flight: dict[Future[Outcome], Item] = {}
        finished: Finished = {}
        due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
        try:
            while True:
                for item in islice(waiting, max(0, self._service.useful_concurrency - len(in_flight))):
                    in_flight[future := tasks.start(self._decide(item.state))] = item
                    future.add_done_callback(ended.put)
                if not in_flight:
                    break
                with suppress(Empty):
                    future = ended.get(timeout=max(0, due - time.monotonic()))
                    item = in_flight.pop(future)
                    finished[item.key] = self._outcome(future).to_bytes()
                if time.monotonic() >= due:
                    yield finished
                    finished, due = {}, time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
        except (SaysoError, KeyboardInterrupt):
            answered = [each for each in in_flight if each.done() and not each.cancelled() and not each.exception()]
            yield finished | {in_flight[each].key: each.result().to_bytes() for each in answered}
            raise
        finally:
            for future in in_flight:
                future.cancel()
        yield finished

    def close(self) -> None:
        self._service.close()

    def _decide(self, state: Content) -> tasks.Task[Outcome]:
        session = self._service.session(diagnostics=False)
        decisions = yield from self._rubric.decide(self._service, session, self._rubric.check_state(state))
        self._harmless, self._has_answered = state, True
        return Outcome([each.probabilities for each in decisions], [each.accepted for each in decisions])

    def _outcome(self, future: Future[Outcome]) -> Outcome:
        try:
            return future.result()
        except SaysoError as error:
            if isinstance(error, ProviderError) and error.status_code not in _STATUSES_OF_A_ROW:
                raise
            if not (isinstance(error, InvalidRequestError) and self._has_answered):
                # If a harmless state fails too, the fault is the backend's or the questions', and the job stops here.
                tasks.wait(tasks.start(self._decide(self._harmless)))
            return Outcome.failed(str(error))
