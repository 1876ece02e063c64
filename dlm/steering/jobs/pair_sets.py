"""The pairs that a vector is made from: bundled, read from files, or written by the model under an instruction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from dlm.datatypes import Progress, silent
from dlm.engine.model import Model
from dlm.files.columns import Reading
from dlm.files.corpora import training_prompts, trait_instructions, trait_source
from dlm.files.prompts import parse_prompts
from dlm.files.source import Source
from dlm.files.tags import name_of
from dlm.messages import Prompt, all_under, as_messages
from dlm.steering.choices import in_own_words
from dlm.steering.held_out import Split, asked_by_example, split
from dlm.steering.instructing import Instructions, Lesson, instruct
from dlm.steering.jobs.judges import DEFAULT_JUDGE, trait_check
from dlm.steering.pairs import Pair, has_short_answers, refuse_safety
from dlm.steering.readers.pairs import parse_pairs, parse_text_files
from dlm.steering.schema import Question, Trait


@dataclass
class PairSet:
    """Pairs under the name of their trait, with the files that they came from."""

    pairs: Sequence[Pair]
    name: str = "pairs"
    italian: bool = False
    sources: Sequence[Source] = ()
    instructions: Instructions | None = None
    lesson: Lesson | None = None
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        given, self.pairs = self.pairs, [in_own_words(pair) for pair in self.pairs]
        if any(before is not after for before, after in zip(given, self.pairs, strict=True)):
            self.reading.remarks["each choice's words in place of its label, without the list of choices"] = None

    @classmethod
    def bundled(cls, trait: str, italian: bool = False) -> "PairSet":
        source = trait_source(trait, italian)
        return cls(parse_pairs(source), trait, italian, [source], trait_instructions(trait, italian))

    @classmethod
    def read(
        cls,
        path: str | Path,
        negative: str | Path | None = None,
        columns: Mapping[str, Sequence[str] | str] | None = None,
        raw: bool = False,
    ) -> "PairSet":
        """One file of pairs, or two text files whose lines pair up."""
        sources, reading = [Source.read(each, columns, raw) for each in (path, negative) if each], Reading()
        pairs = parse_text_files(sources[0], sources[1], reading) if negative else parse_pairs(sources[0], reading)
        return cls(pairs, Path(sources[0].name.removesuffix(".gz")).stem, sources=sources, reading=reading)

    @classmethod
    def instructed(
        cls,
        model: Model,
        instructions: str | Instructions,
        progress: Progress = silent,
        *,
        prompt_file: Source | None = None,
        system: str | None = None,
        max_tokens: int | None = None,
        judge: str = DEFAULT_JUDGE,
    ) -> "PairSet":
        """From a sentence that asks for the trait, or from that and one for its opposite."""
        both = (instructions, None) if isinstance(instructions, str) else instructions
        prompts = all_under(system, teaching_prompts(prompt_file))
        lesson = replace(instruct(model, both, prompts, trait_check(judge, model), max_tokens, progress), system=system)
        name = name_of(both[0][:30].lower().replace("/", " ").replace("@", " "))
        return cls(lesson.pairs, name, False, [prompt_file] if prompt_file else [], both, lesson)

    @cached_property
    def split(self) -> Split:
        return split(self.pairs)

    @property
    def is_quiz(self) -> bool:
        """Questions with short answers, and enough of them to judge a vector by."""
        return not self.lesson and has_short_answers(self.pairs) and bool(self.split.test)

    @property
    def trait(self) -> Trait:
        if lesson := self.lesson:
            taught = {"max_tokens": lesson.max_tokens, "system": lesson.system}
            return Trait.of(self.name, lesson.clearest, instructions=self.instructions, **taught)
        if not self.is_quiz:
            return Trait.of(self.name, self.pairs, instructions=self.instructions or _asked_in(self.pairs[0]))
        return Trait.of(
            self.name,
            self.split.fitted,
            instructions=self.instructions or asked_by_example(self.split.fitted),
            sweep_questions=[Question(**dict(pair)) for pair in self.split.validation],
            evaluation_questions=[Question(**dict(pair)) for pair in self.split.test],
        )


def _asked_in(pair: Pair) -> Instructions | None:
    """The turns in which its sides differ, if they share their reply."""
    turns = zip(*(as_messages(prompt) for prompt, _ in pair.sides), strict=False)
    differing = ((a["content"], b["content"]) for a, b in turns if a != b and pair.shares_its_reply)
    return next(differing, None)


def teaching_prompts(prompt_file: Source | None) -> dict[str, Prompt]:
    return parse_prompts(prompt_file, refuse_safety) if prompt_file else training_prompts()
