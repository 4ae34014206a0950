"""The packed path for a hybrid model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sayso.models.local.engine.trie import Node
from sayso.models.local.engine.work import Computed
from sayso.models.local.pytorch.packed import PackedRunner
from sayso.models.local.pytorch.recurrent.step import RecurrentStep


class HybridRunner(PackedRunner):
    """For a model whose mixers have been swapped. A node's snapshot is the states of its recurrent layers."""

    needs_snapshots = True

    def run(self, nodes: Sequence[Node], abandoned: Callable[[], bool]) -> list[Computed]:
        recurrence = RecurrentStep(nodes, abandoned)
        computed = self._forward(nodes, abandoned, recurrence=recurrence)
        return [
            replace(each, snapshot=recurrence.snapshots.get(node)) for node, each in zip(nodes, computed, strict=True)
        ]
