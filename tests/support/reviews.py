"""A review on the rule-based model, and a person who works through its routes."""

import zlib
from contextlib import contextmanager

import numpy as np
from starlette.testclient import TestClient

from sayso.core.questions import outcomes, parse_questions
from sayso.review.app import create_app
from sayso.review.rows import InputTable
from sayso.review.session import Session
from sayso.server.access import Access
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.labelling import write_csv
from tests.support.servers import wait_for
from tests.support.tickets import QUESTIONS, tickets

KEY = "the-key"
TICKETS = tickets(400, seed=2)
TRUTH = {row["state"]: row["labels"] for row in TICKETS}


class BagOfWords:
    """Takes an embedder's place, so that no test has to wait for torch."""

    def prepare(self, text):
        return [word for word in text.lower().split() if word.isalpha()]

    def compute(self, prepared):
        columns = [np.array([0, *(zlib.crc32(word.encode()) % 64 for word in words)]) for words in prepared]
        counts = [np.bincount(own, minlength=64).astype(np.float32) for own in columns]
        return [own / np.linalg.norm(own) for own in counts]


def write_tickets(path, rows):
    """Atomically, since a review may be watching the file."""
    staged = path.with_suffix(".staged")
    write_csv(staged, [{"id": number, "message": row["state"]} for number, row in enumerate(rows)])
    return staged.replace(path)


def open_session(path, questions=None, *, options=None, **arguments):
    options = {"model": Keywords(TICKET_KEYWORDS)} | (options or {})
    return Session(InputTable(path), questions, **{"features": ["readout"]} | arguments, options=options)


def true_answers(view):
    labels, questions = TRUTH[text_of(view)], parse_questions(QUESTIONS)
    return [outcomes(questions[each["id"]]).index(str(labels[each["id"]]).lower()) for each in view["questions"]]


def text_of(view):
    return view["card"]["parts"][-1]["text"]


class Person:
    def __init__(self, session, http):
        self.session, self.http = session, http

    def look(self, screen):
        return self.http.get(f"/api/{screen}").raise_for_status().json()

    def post(self, screen, action, **body):
        return self.http.post(f"/api/{screen}/{action}", json=body)

    def act(self, screen, action, **body):
        response = self.post(screen, action, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def answer(self, view, answers):
        return self.act(view["screen"], "label", version=view["version"], row=view["card"]["key"], answers=answers)

    def read(self, screen, count, answers=true_answers):
        """Gives the texts that were shown."""
        view, texts = self.look(screen), []
        for _ in range(count):
            texts.append(text_of(view))
            view = self.answer(view, answers(view))
        return texts

    def wait_until(self, screen, condition):
        views = []

        def holds():
            views.append(self.look(screen))
            assert not views[-1]["errors"]
            return condition(views[-1])

        wait_for(holds)
        return views[-1]

    def run(self, screen, job):
        self.act(screen, "start", job=job)
        wait_for(lambda: not self.session.job)
        return self.wait_until(screen, lambda view: not view["job"])

    def check(self):
        """Gives each question's verdict."""
        return self.run("check", "check")["result"]["verdicts"]

    def write(self):
        return self.run("finish", "write")


@contextmanager
def reviewing(path, questions=None, **arguments):
    with open_session(path, questions, **arguments) as session:
        app = create_app(session, Access([KEY], (), loopback_only=True))
        with TestClient(app, headers={"Authorization": f"Bearer {KEY}"}) as http:
            yield Person(session, http)
