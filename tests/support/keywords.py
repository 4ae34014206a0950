"""A model that is no language model, in one class."""

from sayso.core.model import Identity, Model
from sayso.core.questions import outcomes
from sayso.core.scoring import Decision
from sayso.core.states import state_text
from sayso.util import tasks


class Keywords(Model):
    """Each answer scores the number of its keywords that the state has. `asked` lists what it was asked."""

    name = "keywords"

    def __init__(self, keywords, questions=(), asked=None):
        self.keywords, self.questions = keywords, questions
        self.asked = [] if asked is None else asked

    def identity(self):
        return tasks.ready(Identity(repr(self.keywords)))

    def prepare(self, questions):
        return tasks.ready(Keywords(self.keywords, questions, self.asked))

    def decide(self, state, trace):
        text, decisions = state_text(state), {}
        for key, checked in self.questions.items():
            self.asked.append((text, key))
            hits = [sum(word in text for word in self.keywords.get(each, ())) for each in outcomes(checked.question)]
            decisions[key] = Decision([(count + 0.1) / (sum(hits) + 0.1 * len(hits)) for count in hits])
        return tasks.ready(decisions)


TICKET_KEYWORDS = {
    "billing": ["charged", "invoice", "refund", "price"],
    "technical": ["crashes", "log in", "error", "update"],
    "shipping": ["parcel", "courier", "delivery", "tracking"],
    "true": ["charged", "invoice", "refund", "price"],
    "false": ["crashes", "log in", "error", "update", "parcel", "courier", "delivery", "tracking"],
}
