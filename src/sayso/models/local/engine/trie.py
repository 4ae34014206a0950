"""The token trie of every prompt in flight or in the cache, bounded in bytes. It never looks inside a tensor."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

Tokens = tuple[int, ...]

# Python's own cost, so that the bound also holds for a model whose tensors are tiny.
_NODE_BYTES = 1000
_TOKEN_BYTES = 40


class HasBytes(Protocol):
    @property
    def nbytes(self) -> int: ...


@dataclass(eq=False, slots=True)
class Node:
    """A run of tokens. Its `output` gives the logits after the last of them.

    Its `kv_cache` is of its own tokens, and can be cut anywhere. Its `snapshot` is of its whole path, and cannot.
    It `continues` if it is sure to get a child later.
    """

    tokens: Tokens
    parent: Node | None = None
    start: int = 0
    children: dict[int, Node] = field(default_factory=dict)
    kv_cache: Any = None
    snapshot: Any = None
    output: Any = None
    pins: int = 0
    cut_for_step: bool = False
    continues: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def goes_on(self) -> bool:
        return bool(self.children) or self.continues

    @property
    def nbytes(self) -> int:
        held = sum(part.nbytes for part in (self.kv_cache, self.snapshot, self.output) if part is not None)
        return int(held) + _NODE_BYTES + _TOKEN_BYTES * len(self.tokens)

    def lineage(self) -> Iterator[Node]:
        """This node, then its ancestors up to but without the root."""
        node: Node | None = self
        while node is not None and node.tokens:
            yield node
            node = node.parent


SplitKvCache = Callable[[Any, int], tuple[HasBytes, HasBytes]]


class Trie:
    """Not thread-safe: the engine's thread owns it."""

    def __init__(self, max_bytes: int, split_kv_cache: SplitKvCache, needs_snapshots: bool) -> None:
        self.max_bytes = max_bytes
        self.nbytes = 0
        self.pinned_tokens = 0
        self._split_kv_cache = split_kv_cache
        self._needs_snapshots = needs_snapshots
        self._root = Node(())
        # Least recently used first. A node is never released before its children, so the first is always a leaf.
        self._idle: OrderedDict[Node, None] = OrderedDict()

    def pin(self, tokens: Tokens) -> Node:
        """The node at which `tokens` end. It and its ancestors stay until `release`."""
        node = self._root
        while node.end < len(tokens):
            child = node.children.get(tokens[node.end])
            if child is None:
                child = node.children[tokens[node.end]] = Node(tokens[node.end :], node, node.end)
                self.nbytes += child.nbytes
            elif (shared := shared_length(child.tokens, tokens[child.start : child.end])) < len(child.tokens):
                child = self.split(child, shared)
            node = child
        if node.output is None and self.can_resume(node) and len(node.tokens) > 1:
            self.split(node, len(node.tokens) - 1)  # Only the last token has to run again to give an output.
        for held in node.lineage():
            if not held.pins:
                self._idle.pop(held, None)
                self.pinned_tokens += len(held.tokens)
            held.pins += 1
        return node

    def release(self, node: Node) -> None:
        for held in node.lineage():
            held.pins -= 1
            if not held.pins:
                self.pinned_tokens -= len(held.tokens)
                if held.children or held.kv_cache is not None or held.output is not None:
                    self._idle[held] = None
                else:
                    self._remove(held)

    def split(self, node: Node, length: int) -> Node:
        """Move the first `length` tokens of `node` into a new parent, which is returned."""
        assert node.parent is not None
        head = Node(node.tokens[:length], node.parent, node.start, {node.tokens[length]: node}, pins=node.pins)
        self.nbytes -= node.nbytes
        if node.kv_cache is not None:
            head.kv_cache, node.kv_cache = self._split_kv_cache(node.kv_cache, length)
        node.parent.children[head.tokens[0]] = head
        node.tokens, node.parent, node.start = node.tokens[length:], head, head.end
        self.nbytes += head.nbytes + node.nbytes
        return head

    def store(self, node: Node, kv_cache: HasBytes | None, snapshot: HasBytes | None, output: HasBytes | None) -> None:
        self.nbytes -= node.nbytes
        node.kv_cache, node.snapshot, node.output = kv_cache, snapshot, output
        self.nbytes += node.nbytes

    def can_resume(self, node: Node) -> bool:
        """Whether the model can go on from the end of `node`."""
        return (node.snapshot if self._needs_snapshots else node.kv_cache) is not None

    def uncomputed(self, node: Node) -> list[Node]:
        """What must run, in order, to give `node` an output."""
        chain = [node]
        for ancestor in list(node.lineage())[1:]:
            if self.can_resume(ancestor):
                break
            chain.append(ancestor)
        return chain[::-1]

    def evict(self) -> None:
        while self.nbytes > self.max_bytes and self._idle:
            self._remove(self._idle.popitem(last=False)[0])

    def matched_length(self, tokens: Tokens, counts: Callable[[Node], bool]) -> int:
        """How far `tokens` follow the trie, up to the last node that `counts`."""
        node, matched = self._root, 0
        while node.end < len(tokens) and (child := node.children.get(tokens[node.end])):
            shared = shared_length(child.tokens, tokens[child.start : child.end])
            if counts(child):
                matched = child.start + shared
            if shared < len(child.tokens):
                break
            node = child
        return matched

    def _remove(self, leaf: Node) -> None:
        assert leaf.parent is not None
        assert not leaf.children
        del leaf.parent.children[leaf.tokens[0]]
        self.nbytes -= leaf.nbytes
        leaf.kv_cache = leaf.snapshot = leaf.output = None


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the common prefix. Halving leaves the comparing to C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def trie_size(sequences: Iterable[Tokens]) -> int:
    """The number of tokens in a trie of `sequences`."""
    ordered = [(), *sorted(sequences)]
    return sum(len(tokens) - shared_length(previous, tokens) for previous, tokens in pairwise(ordered))
