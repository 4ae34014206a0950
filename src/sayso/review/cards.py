"""The rows that a step shows one at a time: which come next, and what the page is told of each."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from sayso.core.content import as_text
from sayso.core.scoring import most_probable
from sayso.core.states import parse_state, state_text
from sayso.labelling.backlog import DistinctState
from sayso.review.history import Answers
from sayso.review.journal import Step
from sayso.review.session import Session

_ROWS_PREPARED = 6
_ANSWERS_RANKED = 9
# With fewer rows to compare them on, the model's suggestions are the safer ones.
_LEAST_ROWS_COMPARED = 10


def upcoming(session: Session, step: Step, on_screen: str | None) -> list[DistinctState]:
    """For teaching and finishing. The row that is `on_screen` stays there until it is answered."""
    history, skipped = session.history, session.history.skips(step)
    queue = _teaching_queue(session) if step == "teach" else session.written.left if session.written else ()
    rows: dict[str, DistinctState] = {}
    for key in chain([on_screen] if on_screen else [], queue):
        is_done = key in skipped or history.is_complete(history.answers.get(key))
        if not is_done and (row := session.rows.states.find(key)):
            rows[key] = row
            if len(rows) == _ROWS_PREPARED:
                break
    return list(rows.values())


def _teaching_queue(session: Session) -> Iterator[str]:
    """Labels that no longer fit come first. Until the guide has picked any, the rows come at random."""
    history = session.history
    yield from (key for key, answers in history.answers.items() if answers.misfits)
    yield from session.rows.earlier_keys
    yield from session.advice.queue
    yield from (row.key for row in session.rows.states.sample(len(history.by_state) + _ROWS_PREPARED, from_end=True))


def card(session: Session, step: Step, row: DistinctState) -> dict[str, Any]:
    """In the check, nothing that a model or an earlier step said of the row leaves the server."""
    history, rows = session.history, session.rows
    known = (history.blind if step == "check" else history.answers).get(row.key)
    if not known and step != "check":
        known = history.answers.get(rows.earlier_keys.get(row.key, ""))
    known = known or Answers()
    suggestions = {}
    if step == "teach":
        suggestions = _teaching_suggestions(session, row.key)
    elif step == "finish" and session.written:
        answers = session.written.left.get(row.key, {})
        suggestions = {name: suggestion(each.probabilities, each.accepted) for name, each in answers.items()}
    error = session.suggester.error(row.key) if step == "teach" else None
    is_working = step == "teach" and not error and not session.suggester.background.error
    return {
        "key": row.key,
        "place": f"{rows.unit} {row.number}",
        "parts": _parts(row, rows.state_columns.names),
        "answers": [known.valid.get(name) for name in history.questions],
        "misfits": [known.misfits.get(name) for name in history.questions],
        "suggestions": [suggestions.get(name) for name in history.questions],
        "is_waiting": is_working and len(suggestions) < len(history.questions),
        "error": error,
    }


def suggestion(probabilities: Sequence[float], accepted: bool | None = None) -> dict[str, Any]:
    """`ranked` has the indices of the likeliest answers."""
    ranked = sorted(range(len(probabilities)), key=lambda index: -probabilities[index])[:_ANSWERS_RANKED]
    return {"ranked": ranked, "confidence": max(probabilities), "accepted": accepted}


def _teaching_suggestions(session: Session, key: str) -> dict[str, Any]:
    """From the model or from the guide's fit: whichever is ready, and has been right more often."""
    suggestions = {name: suggestion(each.probabilities) for name, each in session.suggester.answers(key).items()}
    for name, probabilities in session.advice.probabilities.items():
        if key in probabilities and (name not in suggestions or _fit_does_better(session, name)):
            suggestions[name] = suggestion(probabilities[key].tolist())
    return suggestions


def _fit_does_better(session: Session, question: str) -> bool:
    leads = []
    for key, fit_was_right in session.advice.right[question].items():
        answer, label = session.suggester.answers(key).get(question), session.history.answers.get(key, Answers()).valid
        if answer and question in label:
            leads.append(fit_was_right - (most_probable(answer.probabilities) == label[question]))
    return len(leads) >= _LEAST_ROWS_COMPARED and sum(leads) > 0


def _parts(row: DistinctState, names: Sequence[str]) -> list[dict[str, str]]:
    state = row.state
    if isinstance(state, dict) and len(names) > 1:
        return [{"name": name, "text": as_text(value)} for name, value in state.items()]
    return [{"name": names[0], "text": state_text(parse_state(state))}]
