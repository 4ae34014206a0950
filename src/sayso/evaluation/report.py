"""One HTML file, with no scripts and no outside assets, that shows and compares evaluations."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sayso.data.documents import write_text
from sayso.errors import InvalidRequestError
from sayso.evaluation import breakdown, charts, direction
from sayso.evaluation.glossary import GLOSSARY
from sayso.evaluation.results import Evaluation, sections


def write_report(
    evaluations: Evaluation | Sequence[Evaluation], path: str | os.PathLike[str], source: os.stat_result | None = None
) -> None:
    """Several evaluations of the same questions are shown side by side.

    The report quotes the states of mistakes, so it is no more widely readable than the rows' `source` file.
    """
    runs = [evaluations] if isinstance(evaluations, Evaluation) else list(evaluations)
    if len({frozenset(run.questions) for run in runs}) != 1:
        raise InvalidRequestError("a report compares evaluations of the same questions. Write one report for each set.")
    write_text(Path(path), render_page("evaluation/report.html", runs=runs, sections=sections(runs)), source)


def render_page(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sayso", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        extensions=["jinja2.ext.do"],
    )
    environment.globals.update(breakdown=breakdown, charts=charts, direction=direction, glossary=GLOSSARY)
    return environment
