"""A person's answers win in `label`, and the workbook in which they give them is narrow."""

import openpyxl
import pytest

from sayso import InvalidRequestError, Review, label
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.labelling import STATES, read_csv, write_csv, write_states
from tests.support.tickets import MONEY, TEAM

QUESTIONS = {"team": TEAM, "money": MONEY}


@pytest.fixture
def labelled(tmp_path):
    def run(states=STATES[:6], model=None, **options):
        data, output = write_states(tmp_path / "in.csv", states), tmp_path / "out.csv"
        result = label(data, QUESTIONS, output, model=model or Keywords(TICKET_KEYWORDS), **options)
        return {row["state"]: row for row in read_csv(output)}, result

    return run


def test_the_workbook_shows_only_what_a_person_needs_and_its_corrections_reach_the_output(labelled, tmp_path):
    before, _ = labelled(review=Review(path := tmp_path / "check.xlsx"))
    workbook = openpyxl.load_workbook(path)
    sheet = workbook.active
    shown = [cell.value for cell in sheet[1] if not sheet.column_dimensions[cell.column_letter].hidden]
    assert shown == ["state: state", "team", "money", "read"]
    lists = [workbook["Lists"][rule.formula1.partition("!")[2]] for rule in sheet.data_validations.dataValidation]
    assert [[cell.value for (cell,) in cells] for cells in lists] == [list(TEAM["criteria"]), [True, False], ["yes"]]

    changed, confirmed = sheet["A2"].value, sheet["A3"].value
    sheet["C2"], sheet["D3"] = not sheet["C2"].value, "yes"
    workbook.save(path)
    after, _ = labelled(STATES[:6][::-1], corrections=path)
    assert {state for state in after if after[state]["answered_by"] == "person"} == {changed, confirmed}
    assert {state for state in after if after[state]["money"] != before[state]["money"]} == {changed}


def test_the_later_correction_wins_and_the_model_answers_only_the_rest(labelled):
    first = [{"state": state, "labels": {"team": "billing", "money": True}} for state in (STATES[0], "Gone")]
    second = [{"state": state, "labels": {"team": "shipping"}} for state in STATES[:2]]
    model = Keywords(TICKET_KEYWORDS)
    rows, result = labelled(model=model, corrections=[first, second])
    assert [(rows[state]["team"], rows[state]["answered_by"]) for state in STATES[:2]] == [
        ("shipping", "person"),
        ("shipping", "keywords; person: team"),
    ]
    assert STATES[0] not in dict(model.asked)
    assert any("1 of the 3 corrected rows match the text of no row" in note for note in result.notes)


def test_a_review_file_that_nobody_read_is_refused(labelled, tmp_path):
    labelled(review=Review(path := tmp_path / "check.csv"))
    with pytest.raises(InvalidRequestError, match="marked as read"):
        labelled(corrections=path)


def test_with_no_marks_only_the_changed_rows_are_a_persons(labelled, tmp_path):
    labelled(review=Review(path := tmp_path / "check.csv"))
    first, *others = read_csv(path)
    write_csv(path, [first | {"money": first["money"] == "false"}, *others])
    rows, _ = labelled(corrections=path)
    assert [state for state in rows if rows[state]["answered_by"] == "person"] == [first["state: state"]]
