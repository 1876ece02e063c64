"""Files of questions with their answers."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, StringConstraints

from dlm.datatypes import Value
from dlm.errors import DlmError
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import records_of
from dlm.steering.ability import Fact

NAMES = {"question": ("question", "prompt"), "answer": ("answer", "answers")}
REMEDY = "Give records with `question` and `answer`"

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Entry(Value):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: Text
    answer: list[Text] = Field(min_length=1)


def parse_questions(source: Source) -> dict[str, Fact]:
    """Each under its place in the file."""
    facts = {place: _fact(place, record) for place, record in records_of(source, [[*NAMES.values()]], REMEDY)}
    if not facts:
        raise DlmError(f"{source.name} holds no questions", REMEDY)
    return facts


def _fact(place: str, record: Any) -> Fact:
    with located(place):
        fields = fields_of(record)
        found = {role: fields[name] for role, names in NAMES.items() for name in names[::-1] if name in fields}
        if "answer" in found and not isinstance(found["answer"], list):
            found["answer"] = [found["answer"]]
        entry = _Entry.model_validate(found)
    return Fact(entry.question, entry.answer)
