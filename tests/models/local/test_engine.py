"""Scheduling, caching and faults, with a stand-in model whose output reveals every token it was conditioned on."""

import threading
import weakref
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import BackendError, InvalidRequestError
from sayso.models.local.engine.engine import Engine
from sayso.models.local.engine.trie import trie_size
from sayso.models.local.engine.work import Branch, BranchLogits, Computed, StepAbandonedError

POISON = 999
TIMEOUT = 30


def view(tokens):
    return memoryview(array("q", tokens))


class EchoRunner:
    bytes_per_token = 48
    cacheable_tokens = 10_000

    def __init__(self, path="packed"):
        self.packs, self.needs_snapshots = path != "snapshot", path != "packed"
        self.steps = []
        self.entered = threading.Semaphore(0)
        self.gate = None

    def run(self, nodes, abandoned):
        self.entered.release()
        if self.gate:
            assert self.gate.acquire(timeout=TIMEOUT)
        if abandoned():
            raise StepAbandonedError
        self.steps.append([token for node in nodes for token in node.tokens])
        if POISON in self.steps[-1]:
            raise RuntimeError("out of memory")
        computed = {}
        for node in nodes:
            ancestors = [computed.get(each, each) for each in node.lineage()][:0:-1]
            recalled = []
            if self.packs:
                recalled.append([token for each in ancestors for token in each.kv_cache])
            if self.needs_snapshots:
                recalled.append(list(ancestors[-1].snapshot) if ancestors else [])
            assert recalled[0] == recalled[-1]
            whole = view([*recalled[0], *node.tokens])
            snapshot = whole if self.needs_snapshots and node.goes_on else None
            computed[node] = Computed(view(node.tokens) if self.packs else None, whole, snapshot)
        return list(computed.values())

    def split_kv_cache(self, kv_cache, length):
        return view(kv_cache[:length]), view(kv_cache[length:])

    def logits(self, outputs, branches):
        if any(POISON in branch.next_tokens for branch in branches):
            raise IndexError("no such token")
        return [BranchLogits(list(output)) for output in outputs]


@pytest.fixture
def runner():
    return EchoRunner()


@pytest.fixture
def engine(runner):
    engine = Engine(runner, cache_bytes=10**6, step_tokens=10)
    yield engine
    engine.close()


def submit(engine, *prompts):
    return engine.submit([Branch(tuple(prompt), (0,)) for prompt in prompts])


def echoed(future):
    return [branch.logits for branch in future.result(TIMEOUT).branches]


def hold(engine, runner, *prompts):
    """Submit a job, and return once the engine is stuck in its first step."""
    runner.gate = threading.Semaphore(0)
    future = submit(engine, *prompts)
    assert runner.entered.acquire(timeout=TIMEOUT)
    return future


paths = st.sampled_from(["packed", "snapshot", "hybrid"])
prompt_lists = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=14), min_size=1, max_size=5)


@given(
    jobs=st.lists(st.tuples(prompt_lists, st.sampled_from(["wait", "overlap", "cancel"])), max_size=12),
    path=paths,
    cache_bytes=st.sampled_from([0, 300, 5000, 10**6]),
    step_tokens=st.integers(1, 20),
    cacheable_tokens=st.sampled_from([0, 9, 99]),
)
def test_any_traffic_gets_right_answers_within_the_bounds(jobs, path, cache_bytes, step_tokens, cacheable_tokens):
    runner = EchoRunner(path)
    runner.cacheable_tokens = cacheable_tokens
    engine = Engine(runner, cache_bytes, step_tokens)
    kept = []
    for prompts, fate in jobs:
        future = submit(engine, *prompts)
        if fate == "cancel":
            future.cancel()
        else:
            kept.append((prompts, future))
        if fate == "wait":
            future.result(TIMEOUT)
    assert [echoed(future) for _, future in kept] == [prompts for prompts, _ in kept]
    assert echoed(submit(engine, [5])) == [[5]]
    trie = engine.scheduler.trie
    assert trie.pinned_tokens == 0
    assert trie.nbytes == sum(node.nbytes for node in trie._idle) <= cache_bytes
    assert all(len(step) <= step_tokens or len(step) > cacheable_tokens for step in runner.steps)
    engine.close()


@given(prompt_lists, paths)
def test_each_token_of_a_request_is_computed_once(prompts, path):
    runner = EchoRunner(path)
    engine = Engine(runner, 10**6, 5)
    result = submit(engine, *prompts).result(TIMEOUT)
    prefixes = {tuple(prompt[:end]) for prompt in prompts for end in range(1, len(prompt) + 1)}
    assert result.computed_tokens == sum(map(len, runner.steps)) == trie_size(map(tuple, prompts)) == len(prefixes)
    engine.close()


def test_concurrent_calls_share_a_step(engine, runner):
    hold(engine, runner, [1])
    futures = [submit(engine, [2, 3, last]) for last in (4, 5, 6)]
    runner.gate.release(9)
    assert [future.result(TIMEOUT).computed_tokens for future in futures] == [3, 1, 1]
    assert runner.steps == [[1], [2, 3, 4, 5, 6]]


def test_a_short_call_overtakes_a_long_one(engine, runner):
    long = hold(engine, runner, range(100))
    short = submit(engine, [500, 501])
    runner.gate.release(2)
    assert echoed(short) == [[500, 501]]
    assert not long.done()
    runner.gate.release(99)
    assert echoed(long) == [list(range(100))]


def test_a_long_call_is_not_starved_by_short_ones(engine, runner):
    long = hold(engine, runner, range(30))
    shorts = [submit(engine, [number] * 5) for number in range(100, 160)]
    runner.gate.release(10)
    assert echoed(long) == [list(range(30))]
    assert not shorts[-1].done()
    runner.gate.release(99)


def test_work_is_admitted_by_the_bytes_it_pins(runner):
    engine = Engine(runner, cache_bytes=100 * runner.bytes_per_token, step_tokens=10)
    pinned, run = [], runner.run
    runner.run = lambda *args: pinned.append(engine.scheduler.trie.pinned_tokens) or run(*args)
    futures = [submit(engine, *([number, branch] * 20 for branch in range(5))) for number in range(10)]
    assert all(len(echoed(future)) == 5 for future in futures)
    assert 100 < max(pinned) <= 100 + 40
    engine.close()


def test_a_state_larger_than_the_cache_is_still_computed_once(runner):
    engine = Engine(runner, cache_bytes=0, step_tokens=10)
    result = submit(engine, *([*range(200), *[question] * 8] for question in range(10))).result(TIMEOUT)
    assert result.computed_tokens == 200 + 10 * 8
    engine.close()


def test_a_hybrid_computes_a_shared_start_again_only_until_it_has_a_snapshot_there():
    engine = Engine(EchoRunner("hybrid"), cache_bytes=10**6, step_tokens=10)
    computed = [submit(engine, [1, 2, 3, last]).result(TIMEOUT).computed_tokens for last in (4, 5, 6)]
    assert computed == [4, 4, 1]
    engine.close()


@pytest.mark.parametrize(
    ("prompts", "most"),
    [([range(900)], 1), ([[fork, last] for fork in range(100) for last in (0, 1)], 16)],
    ids=["a long prompt", "many forks"],
)
def test_a_hybrid_pins_few_snapshots(prompts, most):
    runner = EchoRunner("hybrid")
    engine = Engine(runner, cache_bytes=0, step_tokens=100)
    seen, held, commit = set(), [], engine.scheduler.commit

    def count_snapshots(step, results):
        commit(step, results)
        seen.update(step.payers)
        held.append(sum(node.snapshot is not None for node in seen))

    engine.scheduler.commit = count_snapshots
    assert echoed(submit(engine, *prompts)) == list(map(list, prompts))
    assert most <= max(held) <= most + 1
    engine.close()


def test_the_least_recently_used_prompt_is_evicted(runner):
    engine = Engine(runner, cache_bytes=2500, step_tokens=10)
    computed = [submit(engine, [token] * 2).result(TIMEOUT).computed_tokens for token in (1, 2, 1, 3, 1, 2)]
    assert computed == [2, 2, 0, 2, 0, 2]
    engine.close()


@pytest.mark.parametrize(
    ("branch", "cause"),
    [(Branch((1, 2, POISON), (0,)), "out of memory"), (Branch((1, 2, 9), (POISON,)), "no such token")],
)
def test_a_failing_call_harms_neither_its_neighbours_nor_the_cache(engine, runner, branch, cause):
    hold(engine, runner, [1, 2])
    before, failing, after = submit(engine, [1, 2, 3]), engine.submit([branch]), submit(engine, [1, 2, 4])
    runner.gate.release(99)
    with pytest.raises(BackendError, match=cause):
        failing.result(TIMEOUT)
    assert (echoed(before), echoed(after)) == ([[1, 2, 3]], [[1, 2, 4]])
    assert submit(engine, [1, 2, 5]).result(TIMEOUT).computed_tokens == 1


def test_a_cancelled_call_stops_and_its_finished_part_is_kept(engine, runner):
    long = hold(engine, runner, range(100))
    runner.gate.release()
    assert runner.entered.acquire(timeout=TIMEOUT)
    long.cancel()
    runner.gate.release(99)
    assert echoed(submit(engine, [500])) == [[500]]
    assert runner.steps == [list(range(10)), [500]]
    assert submit(engine, range(100)).result(TIMEOUT).computed_tokens == 90


def test_closing_fails_the_calls_in_flight_and_later_ones(engine, runner):
    future = hold(engine, runner, range(100))
    with ThreadPoolExecutor() as pool:
        pool.submit(engine.close)
        while not engine._closed:
            pass
        runner.gate.release(99)
    with pytest.raises(InvalidRequestError, match="closed"):
        future.result(TIMEOUT)
    with pytest.raises(InvalidRequestError, match="closed"):
        submit(engine, [1])


def test_an_error_that_is_kept_does_not_keep_the_memory_of_its_step(engine, runner):
    held = []

    def run_out_of_memory(nodes, abandoned):
        activations = view([0])
        held.append(weakref.ref(activations))
        raise RuntimeError("out of memory")

    runner.run = run_out_of_memory
    error = submit(engine, [1]).exception(TIMEOUT)
    assert error.__cause__.__traceback__ is not None
    assert held[0]() is None
