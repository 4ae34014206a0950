"""One thread runs the model for every caller, so that concurrent calls share steps and the cache needs no lock."""

import traceback
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from sayso.errors import BackendError, closed_error, first_line
from sayso.models.local.engine.scheduler import Job, Scheduler, Step
from sayso.models.local.engine.work import Branch, JobResult, ModelRunner, StepAbandonedError
from sayso.util.tasks import fail, finish
from sayso.util.threads import WorkerThread


class Engine(WorkerThread[Job]):
    def __init__(self, runner: ModelRunner, cache_bytes: int, step_tokens: int) -> None:
        self.scheduler = Scheduler(runner, cache_bytes, step_tokens)
        super().__init__("sayso-engine")

    def submit(self, branches: Sequence[Branch], asked_at: float = 0.0) -> Future[JobResult]:
        """Callable from any thread. Cancel the future to stop the work; what is finished stays in the cache."""
        job = Job(branches, asked_at)
        self._hand_over(job)
        return job.future

    def _serve(self) -> None:
        while self._take_new_jobs():
            try:
                self._advance()
            except Exception as error:  # No caller may be left waiting, even after a fault in the bookkeeping.
                _fail_all(self.scheduler.jobs, error)
                self.scheduler.clear()
        for job in self.scheduler.jobs:
            fail(job.future, closed_error())
        del self.scheduler  # Frees the model and the cache, even while the closed client is still referenced.

    def _take_new_jobs(self) -> bool:
        while not self.scheduler.jobs or not self._inbox.empty():
            job = self._inbox.get()
            if job is None:
                return False
            self.scheduler.add(job)
        return True

    def _advance(self) -> None:
        scheduler = self.scheduler
        for job in [job for job in scheduler.jobs if job.future.done()]:
            scheduler.remove(job)
        scheduler.admit()
        while self._answer_ready_branches():
            scheduler.admit()
        # Only now, so that a prefix outlives one branch's release until the next has pinned it.
        scheduler.trie.evict()
        if finished := [job for job in scheduler.jobs if not job.waiting and not job.active]:
            # Take no step yet: a readout's next round is submitted from here, and can join it.
            for job in finished:
                scheduler.remove(job)
                finish(job.future, job.result())
        elif scheduler.jobs:
            self._run(scheduler.next_step())

    def _answer_ready_branches(self) -> bool:
        progressed = False
        for job in list(self.scheduler.jobs):
            if outputs := {index: node.output for index, node in job.active.items() if node.output is not None}:
                self._answer(job, outputs)
                progressed = True
        return progressed

    def _answer(self, job: Job, outputs: dict[int, object]) -> None:
        try:
            answers = self.scheduler.runner.logits(list(outputs.values()), [job.branches[index] for index in outputs])
        except Exception as error:
            self.scheduler.remove(job)
            _fail_all([job], error)
            return
        for index, logits in zip(outputs, answers, strict=True):
            job.answered[index] = logits
            self.scheduler.release(job, index)

    def _run(self, step: Step) -> None:
        def abandoned() -> bool:
            return self._closed or all(job.future.done() for job in step.jobs)

        try:
            results = self.scheduler.runner.run(list(step.payers), abandoned)
        except StepAbandonedError:
            return
        except Exception as error:
            if len(step.jobs) == 1:
                _fail_all(step.jobs, error)
            for job in step.jobs:
                job.isolated = True  # Running each alone finds the one at fault.
            return
        self.scheduler.commit(step, results)


def _fail_all(jobs: Iterable[Job], cause: Exception) -> None:
    # A caller may keep the error, and the locals of its frames would keep the failed step's tensors.
    traceback.clear_frames(cause.__traceback__)
    for job in jobs:
        error = BackendError(
            f"the model failed: {first_line(cause)} (if memory ran out, lower cache_bytes or step_tokens)"
        )
        error.__cause__ = cause
        fail(job.future, error)
