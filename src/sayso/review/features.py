"""The features of the rows that the guide looks at. A fit changes every few labels and the rows do not."""

from collections.abc import Collection, Iterable, Sequence

from sayso.config import Settings
from sayso.core.states import parse_state
from sayso.errors import InvalidRequestError
from sayso.labelling.backlog import DistinctState
from sayso.models.encoders.batching import EncoderThread
from sayso.models.encoders.specs import FeatureSpec, Vector, feature_text
from sayso.models.fitted.heads import Input
from sayso.util import tasks
from sayso.util.tasks import Task


class FeatureCache:
    """`vectors` has, by its key, each row that was `added`, unless no fit can read it for its length or an image."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._encoders: dict[FeatureSpec, EncoderThread] = {}
        self.added: dict[str, DistinctState] = {}
        self.vectors: dict[str, dict[Input, Vector]] = {}

    def add(self, rows: Sequence[DistinctState]) -> None:
        computed: dict[str, dict[Input, Vector]] = {row.key: {} for row in rows}
        for spec, encoder in self._encoders.items():
            found = _encode(rows, spec, encoder)
            computed = {key: own | {spec: found[key]} for key, own in computed.items() if key in found}
        self.vectors |= computed
        self.added |= {row.key: row for row in rows}

    def require(self, inputs: Iterable[Input]) -> None:
        """From now on every row has these too."""
        for spec in inputs:
            if not isinstance(spec, str) and spec not in self._encoders:
                encoder = EncoderThread([spec], self._settings)
                found = _encode([self.added[key] for key in self.vectors], spec, encoder)
                self.vectors = {key: own | {spec: found[key]} for key, own in self.vectors.items() if key in found}
                self._encoders[spec] = encoder

    def keep_only(self, keys: Collection[str]) -> None:
        self.added = {key: row for key, row in self.added.items() if key in keys}
        self.vectors = {key: own for key, own in self.vectors.items() if key in keys}

    def close(self) -> None:
        for encoder in self._encoders.values():
            encoder.close()


def _encode(rows: Sequence[DistinctState], spec: FeatureSpec, encoder: EncoderThread) -> dict[str, Vector]:
    def encode(row: DistinctState) -> Task[Vector | None]:
        try:
            vectors, _ = yield from encoder.encode(feature_text(parse_state(row.state)), [spec])
        except InvalidRequestError:
            return None
        return vectors[spec]

    # All are handed over before any is waited for, so that they share batches. Texts of like length waste least.
    started = {row.key: tasks.start(encode(row)) for row in sorted(rows, key=lambda row: len(row.serialised))}
    return {key: vector for key, future in started.items() if (vector := tasks.wait(future)) is not None}
