"""What the page is told. Looking at a step also sets the model to work on the rows that it will show."""

import json
import shlex
import time
from dataclasses import asdict
from typing import Any, Literal

from sayso.core.content import as_text
from sayso.core.questions import Choice, Noul, Question, outcomes
from sayso.data.answer_columns import PERSON, answer_cells
from sayso.data.tables.table import typed_text
from sayso.labelling.backlog import DistinctState
from sayso.review.background import Background
from sayso.review.cards import card, suggestion, upcoming
from sayso.review.finishing import LABELS_FILE, QUESTIONS_FILE
from sayso.review.journal import Fitted, Step
from sayso.review.lessons import answered
from sayso.review.session import LEAST_ROWS_TO_FIT, Session

Screen = Literal["ask", "teach", "check", "finish"]

_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
_PREVIEW_ROWS = 12
_PREVIEW_CHARACTERS = 300


def view(session: Session, screen: Screen, on_screen: str | None = None) -> dict[str, Any]:
    history, rows = session.history, session.rows
    screen = screen if history.questions else "ask"
    session.visit(screen)
    backgrounds = session.suggester.background, session.background
    document = {
        "screen": screen,
        "version": history.version,
        "file": {"name": rows.name, "rows": rows.count, "states": len(rows.states), "notes": rows.notes},
        "lost_columns": rows.lost_columns,
        "model": session.models.first.name,
        "questions": [_question(name, each) for name, each in history.questions.items()],
        "answered": sum(len(each.answers) == len(history.questions) for each in answered(history, rows).values()),
        "reworded": [{"question": name, "answers": count} for name, count in history.reworded().items()],
        "job": session.job,
        "activities": list(filter(None, map(_activity, backgrounds))),
        "errors": list(dict.fromkeys(each.error for each in backgrounds if each.error)),
    }
    match screen:
        case "ask":
            return document | _ask(session)
        case "teach":
            return document | _teach(session, on_screen)
        case "check":
            return document | _check(session)
        case "finish":
            return document | _finish(session, on_screen)


def _ask(session: Session) -> dict[str, Any]:
    rows, states = session.rows, []
    preview: list[dict[str, Any]] = []
    for row in rows.first_rows:
        if (state := rows.state_of(row)) and len(preview) < _PREVIEW_ROWS:
            states.append(state)
            answers = session.suggester.answers(state.key)
            preview.append(
                {
                    "cells": [_shortened(typed_text(cell)) for cell in row.cells],
                    "suggestions": [suggestion(each.probabilities) for each in answers.values()],
                    "error": session.suggester.error(state.key),
                }
            )
    session.suggester.want(states)
    return {
        "headings": rows.headings,
        "columns": session.next_columns or rows.columns,
        "is_reading": session.next_columns is not None,
        "preview": preview,
        # As text, since JavaScript would reorder options that are named by numbers.
        "wire_questions": json.dumps(session.history.setup.questions),
    }


def _teach(session: Session, on_screen: str | None) -> dict[str, Any]:
    rows = upcoming(session, "teach", on_screen)
    session.suggester.want([*rows, *_labelled_rows(session)])  # On those, it is compared with the guide's fit.
    progress = [asdict(each) for each in session.advice.progress]
    return _reading(session, "teach", rows[0] if rows else None) | {"progress": progress}


def _check(session: Session) -> dict[str, Any]:
    evidence, max_error = session.evidence(), session.history.max_error
    # In its spare time the model answers the rows that the fit will ask it about.
    session.suggester.want(_labelled_rows(session) if "readout" in session.fit_options.features else [])
    last, kept = evidence.last_check, evidence.kept
    next_row = session.rows.states.find(evidence.next_key) if evidence.next_key and max_error else None
    return _reading(session, "check", next_row) | {
        "max_error": max_error,
        "plans": [{"max_error": rate, "rows": evidence.rows_to_read(rate)} for rate in _ERROR_RATES],
        "target": max_error and evidence.rows_to_read(max_error),
        "read": len(evidence.sample),
        "result": last and _result(session, last) | {"is_current": evidence.is_checked_at(max_error)},
        "kept_error": kept.max_error if kept and kept.certifies else None,
        "is_outdated": not last and any(each.max_error for each in session.history.fits),
    }


def _finish(session: Session, on_screen: str | None) -> dict[str, Any]:
    evidence, written, history = session.evidence(), session.written, session.history
    is_fitted = evidence.is_certified or (len(evidence.lessons) >= LEAST_ROWS_TO_FIT and not session.models.was_fitted)
    document = {
        "certificate": _result(session, evidence.kept) if evidence.kept and evidence.is_certified else None,
        "answered_by": None if is_fitted else session.models.first.name,
        "was_certified": bool(session.models.first.model.certified),
        "output": str(session.output),
        "written": None,
    }
    if not written:
        return document
    result, rows = written.result, upcoming(session, "finish", on_screen)
    has_fit = session.fitted_folder.name in {name.partition(";")[0] for name in result.answered_by}
    document["written"] = {
        "is_in_full": session.is_written_in_full,
        "name": session.output.name,
        "by_person": result.answered_by.get(PERSON, 0),
        "left": written.left_count - sum(history.is_complete(history.answers.get(key)) for key in written.left),
        "folder": str(session.folder),
        "files": [QUESTIONS_FILE, LABELS_FILE, *[session.fitted_folder.name] * has_fit],
        "command": _command(session, has_fit),
        **result.model_dump(include={"rows", "answered", "blank", "failed", "errors"}),
        "accepted": [each.accepted for each in result.questions.values()],
    }
    return document | _reading(session, "finish", rows[0] if rows else None)


def _result(session: Session, fitted: Fitted) -> dict[str, Any]:
    """A question has no verdict if its labels gave nothing to fit."""
    verdicts = [fitted.verdicts.get(name) for name in session.history.questions]
    return {"max_error": fitted.max_error, "verdicts": [each and each.model_dump() for each in verdicts]}


def _reading(session: Session, step: Step, row: DistinctState | None) -> dict[str, Any]:
    history = session.history
    return {
        "card": row and card(session, step, row),
        "skipped": len(history.skips(step)),
        "last_label": next((each.id for each in reversed(history.entries.values()) if each.step == step), None),
    }


def _labelled_rows(session: Session) -> list[DistinctState]:
    return [each.row for each in answered(session.history, session.rows).values()]


def _question(name: str, question: Question) -> dict[str, Any]:
    names = ["Yes", "No"] if isinstance(question, Noul) else answer_cells(question)
    described = question.criteria if isinstance(question, Choice | Noul) and question.criteria else {}
    return {
        "id": name,
        "wording": as_text(question.instructions or name),
        "is_noul": isinstance(question, Noul),
        "options": [
            {"name": text, "about": as_text(described.get(outcome) or "")}
            for text, outcome in zip(names, outcomes(question), strict=True)
        ],
    }


def _activity(background: Background) -> dict[str, Any] | None:
    if not (activity := background.activity):
        return None
    return {
        "stage": activity.stage,
        "done": activity.done,
        "total": activity.total,
        "seconds": time.monotonic() - activity.since,
        "seconds_left": activity.seconds_left,
    }


def _command(session: Session, has_fit: bool) -> str:
    """Labels another file in the same way."""
    given = session.models.first.settings.fitted
    folder = session.fitted_folder if has_fit else given
    asking = ["--fitted", folder] if folder else ["--questions", session.folder / QUESTIONS_FILE]
    states = [word for name in session.rows.columns for word in ("--state", name)]
    suffix = session.source.path.suffix
    return shlex.join(map(str, ["sayso", "label", f"new{suffix}", *asking, *states, "-o", f"new-labelled{suffix}"]))


def _shortened(text: str) -> str:
    return text if len(text) <= _PREVIEW_CHARACTERS else text[:_PREVIEW_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}"
