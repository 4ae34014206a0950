"""A choice among many options: an embedder ranks them, and the model decides among the first few."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sayso.core.questions import Choice, Demonstration
from sayso.core.scoring import softmax
from sayso.core.states import State, state_text
from sayso.lm.prompts import formats
from sayso.lm.prompts.options import is_catch_all, option_texts, spoken_names
from sayso.lm.prompts.verbalizers import TellsApart, verbalize_options
from sayso.lm.reads import LogitRead, Plan, Scores, SimilarityRead

_SHORTLIST = 8
# Turns a cosine into a logit. It is the scale at which sentence embedders are trained.
SIMILARITY_SCALE = 20
_NONE_OF_THESE = "none of these"


class ShortlistReadout:
    """The caller's order plays no part, unless the model rejects the shortlist and has to read the whole list."""

    def __init__(
        self,
        question_id: str,
        question: Choice,
        examples: Sequence[Demonstration],
        temperature: float,
        tells_apart: TellsApart,
    ) -> None:
        self._question_id = question_id
        self._question = question
        self._examples = examples
        self._temperature = temperature
        self._tells_apart = tells_apart
        self._names = spoken_names(list(question.criteria))
        self._catch_alls = sorted(key for key in question.criteria if is_catch_all(question, key))[:2]
        self._candidates = self._candidate_texts()

    def plan(self, state: State) -> Plan[list[float]]:
        (similarities,) = yield [SimilarityRead(state_text(state), self._candidates)]
        priors = {key: SIMILARITY_SCALE * similarity for key, similarity in similarities.items()}
        # Nothing resembles "other", so it starts level with the best option, and the model alone decides.
        priors |= dict.fromkeys(self._catch_alls, max(priors.values()))
        shortlist = self._best(priors, _SHORTLIST)
        escapes = self._catch_alls or [_NONE_OF_THESE]
        logits = yield from self._read(state, [*shortlist, *escapes])
        if state.images or max(logits, key=logits.__getitem__) in escapes:
            # The embedder may have missed: it sees no images, and knows one language.
            whole_list = yield from self._read(state, list(self._question.criteria), state_last=True)
            finalists = self._best(whole_list, _SHORTLIST // 2) + self._best(logits, _SHORTLIST // 2)
            logits = yield from self._read(state, [*dict.fromkeys(finalists), *self._catch_alls])
            # The options that it passed over twice share the weight of the weakest finalist.
            priors = {key: 0.0 if key in logits else -math.log(len(priors)) for key in priors}
        # An option that was not listed counts as no better than the worst that was.
        worst = min(logit for key, logit in logits.items() if key in priors)
        return softmax([priors[key] + logits.get(key, worst) for key in self._question.criteria])

    def _read(self, state: State, keys: Sequence[str], state_last: bool = False) -> Plan[Scores]:
        options = {key: (self._names.get(key, key), self._question.criteria.get(key)) for key in keys}
        question = verbalize_options(self._question, options, self._tells_apart)
        # The list changes with every state, so examples go without one, which keeps them in the cached prefix.
        shown = replace(question, verbalizers=self._names, listed={})
        prompt = formats.render(question, state, self._examples, state_last, example_question=shown)
        (logits,) = yield [LogitRead(self._question_id, prompt, question.spellings())]
        return {key: logit / self._temperature for key, logit in logits.items()}

    def _best(self, scores: Mapping[str, float], count: int) -> list[str]:
        ordinary = [key for key in scores if key in self._candidates]
        return sorted(ordinary, key=lambda key: (-scores[key], key))[:count]

    def _candidate_texts(self) -> dict[str, tuple[str, ...]]:
        described = sorted(zip(self._question.criteria, option_texts(self._question), strict=True))
        texts = {key: [text] for key, text in described if key not in self._catch_alls}
        # A state is more like any example than like a name, so examples would favour the options that have them.
        if texts.keys() <= {example.outcome for example in self._examples}:
            for example in self._examples:
                texts.get(example.outcome, []).append(state_text(example.state))
        return {key: tuple(each) for key, each in texts.items()}
