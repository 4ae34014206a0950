"""The fitted folder's report. It names rows by their place and quotes none, since the folder gets deployed."""

from sayso.evaluation import charts
from sayso.evaluation.report import details, render_page
from sayso.fitting.fitted import Fitted
from sayso.fitting.results import FitResult


def render_report(result: FitResult, fitted: Fitted) -> str:
    return render_page("fitting/report.html", result=result, fitted=fitted, charts=charts, details=details)
