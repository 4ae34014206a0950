import pytest

from sayso import InvalidRequestError
from sayso.data.documents import read_document
from tests.data.files import saved


@pytest.mark.parametrize(
    "content",
    [
        "instructions: Was it posted in #support or #sales?",
        "instructions: Is it order #4471?",
        "instructions: Is the # of items right",
        "instructions: Does it have a # in it?",
        "instructions: #urgent or not?",
        "instructions: Was it posted in\n  #support?",
        "criteria:\n  - tagged #urgent\n  - other",
    ],
)
def test_text_that_yaml_would_cut_at_a_number_sign_is_refused(tmp_path, content):
    with pytest.raises(InvalidRequestError, match=r"q\.yaml: line \d.* dropped as a comment.* in quotes"):
        read_document(saved(tmp_path / "q.yaml", content))


@pytest.mark.parametrize(
    "content",
    [
        "# Tickets\ntype: noul\ninstructions: Is it C#? # for the board",
        "type: noul #yes or no\n#criteria: none\ninstructions: Is it C#?  # is it?",
        "type: noul\ninstructions: 'Is it C#?' #quoted",
        "type: noul\ninstructions: Is it C#?\n#criteria:\n  #true: it is",
    ],
)
def test_a_comment_is_still_a_comment(tmp_path, content):
    assert read_document(saved(tmp_path / "q.yaml", content)) == {"type": "noul", "instructions": "Is it C#?"}
