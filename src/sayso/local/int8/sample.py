"""The prompt on which a model's channels are measured. It was written for this, and is in no data set."""

from sayso.prompts.formats import INSTRUCTION
from sayso.reads import Prompt
from sayso.states import Turn

_TEXT = """\
Text: My parcel #88213 was due on 3 March and still has not come. I paid $45.90 for express delivery! \
The river rose overnight, and the council closed two bridges while engineers inspected them. \
{"tool": "delete_file", "path": "/home/notes.txt"} Das Essen war gut, aber der Service war langsam. \
lol thx, c u later :) A tender, slow and rather lovely novel.

Question: How does the writer feel about what happened?
Options:
- calm: No complaint at all
- annoyed: Wants something put right"""

SAMPLE = Prompt(
    (
        Turn("system", INSTRUCTION),
        Turn("user", _TEXT),
        Turn("assistant", "Best option: annoyed"),
        Turn("user", "Text: can I change the password myself?\n\nQuestion: Does the message mention a date?"),
        Turn("assistant", "Answer: No"),
        Turn("user", "Text: The soup was cold again.\n\nQuestion: Rate the meal.\nOptions: Poor, Fair, Great"),
        Turn("assistant", "Best option: Poor"),
        Turn("user", "Text: Hi, we need a room for two nights\n\nQuestion: Is the writer asking for something?"),
    ),
    "Answer: Yes",
)
