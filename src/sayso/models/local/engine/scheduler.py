"""Chooses the tokens of each step. It needs no model, and no thread."""

from bisect import insort
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from sayso.models.local.engine.trie import Node, Trie, trie_size
from sayso.models.local.engine.work import Branch, BranchLogits, Computed, JobResult, ModelRunner

# Steps serve the jobs with the fewest steps left, oldest first.
# Every so often one serves the oldest, so that no job starves.
_OLDEST_FIRST_EVERY = 4
# Stopping at a seam costs a snapshot, which fewer tokens than this would never repay.
_FEWEST_TOKENS_BEFORE_SEAM = 24
# Each may take as much memory as the KV cache of a thousand tokens.
_MOST_SNAPSHOTS_IN_A_STEP = 16


class Job:
    """The branches of one call. Each goes from `waiting` to `active`, where it pins its path, to `answered`.

    `asked_at` is when its request began, so that a later round keeps the request's place in the queue.
    """

    def __init__(self, branches: Sequence[Branch], asked_at: float) -> None:
        self.asked_at = asked_at
        self.branches = branches
        self.future: Future[JobResult] = Future()
        # In token order, branches that share a prefix run together, and it is pinned for the shortest time.
        self.waiting = deque(sorted(range(len(branches)), key=lambda index: branches[index].tokens))
        self.active: dict[int, Node] = {}
        self.answered: dict[int, BranchLogits] = {}
        self.expected_tokens = trie_size(branch.tokens for branch in branches)
        self.computed_tokens = 0
        self.isolated = False

    def result(self) -> JobResult:
        return JobResult([self.answered[index] for index in range(len(self.branches))], self.computed_tokens)


@dataclass
class Step:
    """Nodes in running order, each with the job that pays for it; and every job that needs any of them."""

    payers: dict[Node, Job] = field(default_factory=dict)
    jobs: set[Job] = field(default_factory=set)
    tokens: int = 0
    snapshots: int = 0


class Scheduler:
    def __init__(self, runner: ModelRunner, cache_bytes: int, step_tokens: int) -> None:
        self.trie = Trie(cache_bytes, runner.split_kv_cache, runner.needs_snapshots)
        self.jobs: list[Job] = []
        self.runner = runner
        self._step_tokens = step_tokens
        self._pinnable_tokens = max(cache_bytes // runner.bytes_per_token, step_tokens)
        self._steps_taken = 0

    def add(self, job: Job) -> None:
        cached = self.trie.matched_length(job.branches[0].tokens, self.trie.can_resume)
        job.expected_tokens -= cached
        insort(self.jobs, job, key=lambda job: job.asked_at)

    def remove(self, job: Job) -> None:
        for index in list(job.active):
            self.release(job, index)
        self.jobs.remove(job)

    def clear(self) -> None:
        self.jobs = []
        self.trie = Trie(self.trie.max_bytes, self.runner.split_kv_cache, self.runner.needs_snapshots)

    def release(self, job: Job, index: int) -> None:
        node = job.active.pop(index)
        if node.parent is not None:
            self.trie.release(node)

    def admit(self) -> None:
        """Activate the waiting branches whose tokens fit in the cache beside those already pinned.

        The longest prompt in flight is not counted, so that one larger than the cache runs, and blocks nobody.
        """
        longest = max((node.end for job in self.jobs for node in job.active.values()), default=0)
        order = self._by_priority()
        if self.jobs and not self.jobs[0].active:
            order.insert(0, self.jobs[0])
        for job in order:
            while job.waiting:
                branch = job.branches[job.waiting[0]]
                tokens = branch.tokens
                if len(tokens) > self.runner.cacheable_tokens:
                    job.active[job.waiting.popleft()] = Node(tokens)
                    continue
                added = len(tokens) - self.trie.matched_length(tokens, lambda node: node.pins > 0)
                if self.trie.pinned_tokens + added - max(longest, len(tokens)) > self._pinnable_tokens and added:
                    break
                job.active[job.waiting.popleft()] = self._pin(branch)
                longest = max(longest, len(tokens))
            if job is self.jobs[0] and job.waiting and not job.active:
                return  # Let room free up for the oldest job.

    def next_step(self) -> Step:
        step = Step()
        for job, node in self._wanted():
            if node not in step.payers:
                if node.parent is None and step.payers:
                    continue
                room = self._step_tokens - step.tokens
                if len(node.tokens) > room and node.parent is not None:
                    node = self.trie.split(node, room)
                    node.cut_for_step = True
                step.payers[node] = job
                step.tokens += len(node.tokens)
                step.snapshots += self.runner.needs_snapshots and node.goes_on
            step.jobs.add(job)
            is_full = step.tokens >= self._step_tokens or step.snapshots >= _MOST_SNAPSHOTS_IN_A_STEP
            if is_full or node.parent is None or not self.runner.packs:
                break
        self._steps_taken += 1
        return step

    def commit(self, step: Step, results: Sequence[Computed]) -> None:
        for (node, payer), computed in zip(step.payers.items(), results, strict=True):
            payer.computed_tokens += len(node.tokens)
            if node.parent is None:
                node.output = computed.output
                continue
            self.trie.store(node, computed.kv_cache, computed.snapshot, computed.output)
            # A snapshot covers its whole path, so one kept only to carry on in the next step is now spare.
            passed_through = node.parent.cut_for_step or (node.parent.continues and len(node.parent.tokens) == 1)
            if passed_through and len(node.parent.children) == 1 and computed.snapshot is not None:
                self.trie.store(node.parent, node.parent.kv_cache, None, node.parent.output)

    def _pin(self, branch: Branch) -> Node:
        target = self.trie.pin(branch.tokens)
        target.continues |= branch.generates
        for seam in branch.seams:
            node = next(node for node in target.lineage() if node.start <= seam)
            if not self.trie.can_resume(node) and node.start + _FEWEST_TOKENS_BEFORE_SEAM <= seam < node.end:
                self.trie.split(node, seam - node.start)
        return target

    def _wanted(self) -> Iterator[tuple[Job, Node]]:
        """Nodes that need computing, most urgent first. An isolated job shares its step with no other."""
        ready = [job for job in self._by_priority() if job.active]
        for job in ready[:1] if ready[0].isolated else [job for job in ready if not job.isolated]:
            for target in job.active.values():
                yield from ((job, node) for node in self.trie.uncomputed(target))

    def _by_priority(self) -> list[Job]:
        if (self._steps_taken + 1) % _OLDEST_FIRST_EVERY == 0:
            return list(self.jobs)
        return sorted(self.jobs, key=lambda job: max(0, job.expected_tokens - job.computed_tokens) // self._step_tokens)
