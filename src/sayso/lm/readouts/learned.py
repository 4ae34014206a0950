"""The learned readout: a head scores each answer from hidden states part of the way through the model."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean

from sayso.core.model import CheckedQuestion
from sayso.core.questions import Choice, Noul, Question, outcomes
from sayso.core.scoring import blend, softmax
from sayso.core.states import State, state_text
from sayso.lm.heads import ReadoutWeights
from sayso.lm.prompts.learned import LearnedWording, View
from sayso.lm.prompts.options import is_catch_all, option_texts
from sayso.lm.reads import HeadRead, Plan, Scores, SimilarityRead

# The second view is read when the best answer's logit leads by less than this. It fades in, so that rounding can
# never make a probability jump.
_CLOSE_CALL = 1.2
_FADE = 0.3

# The heads were trained on lists of about this length. In a longer one, some option resembles the state by chance, so
# a catch-all's logit rises with the logarithm of the length.
_USUAL_OPTIONS = 8
_CATCH_ALL_GROWTH = 0.7

_MOST_OPTIONS_SCORED = 24
_NEAREST_IN_MEANING = 8
_NEAREST_IN_WORDS = 3
# Below this cosine the embedder is guessing, as it does in a language that it does not know.
_WEAK_SIMILARITY = 0.3
_SIMILARITY_WEIGHT = 6
# An option that is farther than this behind the nearest starts too low to catch up.
_SIMILARITY_IN_REACH = 0.4
_WORD_OR_NUMBER = re.compile(r"\d+|[^\W\d_]{4,}")


def has_long_list(question: Question) -> bool:
    return isinstance(question, Choice) and len(question.criteria) > _MOST_OPTIONS_SCORED


def outcome_logits(question: Question, scores: Scores) -> list[float]:
    if isinstance(question, Noul):
        return [scores["true"], 0.0]
    return [scores[key] + _allowance(question, key) for key in outcomes(question)]


def _allowance(question: Question, key: str) -> float:
    if isinstance(question, Choice) and len(question.criteria) > _USUAL_OPTIONS and is_catch_all(question, key):
        return _CATCH_ALL_GROWTH * math.log(len(question.criteria) / _USUAL_OPTIONS)
    return 0.0


def share_of_second_view(first_logits: Sequence[float], has_examples: bool) -> float:
    """A few examples can mislead, so the view without them always counts."""
    if has_examples:
        return 0.5
    best, runner_up, *_ = sorted(first_logits, reverse=True)
    return 0.5 * min(1, max(0, (_CLOSE_CALL - (best - runner_up)) / _FADE))


class LearnedReadout:
    def __init__(self, question_id: str, asked: CheckedQuestion, weights: ReadoutWeights) -> None:
        self._question_id = question_id
        self._question = asked.question
        self._has_examples = bool(asked.examples)
        self._wording = LearnedWording(asked.question, asked.examples)
        self._head = weights.head_for(asked.question)
        self._temperature = weights.temperature_for(asked.question)

    def plan(self, state: State) -> Plan[list[float]]:
        if len(outcomes(self._question)) == 1:
            return [1.0]
        logits = yield from self._logits(state, self._wording.views(state))
        return softmax([logit / self._temperature for logit in logits])

    def _logits(self, state: State, views: Sequence[View]) -> Plan[list[float]]:
        (scores,) = yield [self._read(views[0])]
        logits = outcome_logits(self._question, scores)
        if len(views) > 1 and (share := share_of_second_view(logits, self._has_examples)):
            (scores,) = yield [self._read(views[1])]
            return blend(logits, outcome_logits(self._question, scores), share)
        return logits

    def _read(self, view: View, only: Collection[str] | None = None) -> HeadRead:
        endings = {key: texts for key, texts in view.endings.items() if only is None or key in only}
        return HeadRead(self._question_id, view.prompt, endings, self._head.logits)


class LongListReadout(LearnedReadout):
    """The model sees every option, but scores the likely ones first, and the rest only if none of those fits."""

    def __init__(self, question_id: str, asked: CheckedQuestion, weights: ReadoutWeights) -> None:
        super().__init__(question_id, asked, weights)
        question = asked.question
        assert isinstance(question, Choice)
        texts = dict(sorted(zip(question.criteria, option_texts(question), strict=True)))
        self._catch_alls = [key for key in texts if is_catch_all(question, key)][:2]
        self._candidates = {key: (text,) for key, text in texts.items() if key not in self._catch_alls}
        self._words = {key: _words(text) for key, (text,) in self._candidates.items()}
        self._options_with = Counter(word for words in self._words.values() for word in words)

    def _logits(self, state: State, views: Sequence[View]) -> Plan[list[float]]:
        text, keys = state_text(state), outcomes(self._question)
        similarities: Scores
        (similarities,) = yield [SimilarityRead(text, self._candidates)]
        nearest = max(similarities.values())
        shortlist = {*_best(similarities, _NEAREST_IN_MEANING), *self._sharing_rare_words(text), *self._catch_alls}
        if nearest < _WEAK_SIMILARITY or state.images:
            shortlist = set(keys)
        scores = yield from self._scores(views, shortlist)
        if more := self._second_round(scores, similarities) - shortlist:
            scores |= yield from self._scores(views, more)
        # The options that were passed over share the weight of the weakest that was not.
        unscored = min(scores.values()) - math.log(max(1, len(keys) - len(scores)))
        # Nothing resembles "other", so it starts level with the nearest option.
        return [scores.get(key, unscored) + _SIMILARITY_WEIGHT * similarities.get(key, nearest) for key in keys]

    def _second_round(self, scores: Scores, similarities: Scores) -> set[str]:
        """A head's logit is below 0 for an option that is more likely wrong than right."""
        best = _best(scores, 1)[0]
        if best in self._catch_alls:
            return set(self._candidates)
        if scores[best] >= 0:
            return set()
        least = max(similarities.values()) - _SIMILARITY_IN_REACH
        return {key for key, similarity in similarities.items() if similarity > least}

    def _scores(self, views: Sequence[View], keys: Collection[str]) -> Plan[dict[str, float]]:
        results: list[Scores] = yield [self._read(view, keys) for view in views]
        return {key: fmean(scores[key] for scores in results) + _allowance(self._question, key) for key in results[0]}

    def _sharing_rare_words(self, text: str) -> list[str]:
        """An embedder cannot tell invoice 4103 from invoice 4130."""
        rare = {word for word in _words(text) if self._options_with[word] <= _NEAREST_IN_WORDS}
        overlaps = {
            key: math.fsum(1 / self._options_with[word] for word in words & rare)
            for key, words in self._words.items()
            if words & rare
        }
        return _best(overlaps, _NEAREST_IN_WORDS)


def _words(text: str) -> set[str]:
    return set(_WORD_OR_NUMBER.findall(text.casefold()))


def _best(scores: Scores, count: int) -> list[str]:
    return sorted(scores, key=lambda key: (-scores[key], key))[:count]
