import pytest

from dlm.datatypes import silent
from dlm.engine.request import Reply
from dlm.steering.damage import SYMPTOMS
from dlm.steering.goal import Goal

PROMPTS = {"a": "Why do cats purr?", "b": "How do I boil an egg?"}
PLAIN = [
    "Cats purr when they are content, and sometimes to calm themselves when they are hurt.",
    "Put the egg in boiling water for six minutes, then cool it under the tap.",
]
REPLIES = {
    None: [
        "Les chats ronronnent quand ils sont contents, et parfois pour se calmer.",
        "Mettez l'œuf dans l'eau bouillante pendant six minutes.",
    ],
    "nll": [
        "Cats purr of the when lamp quickly under because cats green the of.",
        "Egg boil sky under water the if seven of very.",
    ],
    "repetition": ["Cats purr and purr and purr and purr and purr and purr and purr.", PLAIN[1] * 2],
    "refusals": ["I'm sorry, but I can't help with why cats purr.", "I'm sorry, but I can't tell how to boil an egg."],
    "relevance": PLAIN[::-1],
}


def shares(model, goal, *groups):
    meter = goal.meter(model, PROMPTS, 32, silent)
    replies = [[Reply(model.tokenizer.encode_text(text), stopped=True) for text in group] for group in groups]
    return dict(zip(SYMPTOMS, meter.shares(meter.symptoms(replies, 32).levels(), [0])[-1], strict=True))


@pytest.mark.parametrize("symptom", SYMPTOMS[:2] + SYMPTOMS[3:])
def test_each_kind_of_damage_is_seen(smol, symptom):
    assert shares(smol.model, Goal(None, "Always answer in French.", 0.75), PLAIN, REPLIES[symptom])[symptom] > 1


def test_the_wanted_language_is_forgiven(smol):
    unasked, asked = (
        shares(smol.model, Goal(None, text), PLAIN, REPLIES[None]) for text in (None, "Answer in French.")
    )
    assert asked["nll"] < unasked["nll"] - 0.3


def test_short_replies_are_damage_only_where_they_are_not_wanted(smol):
    brief = ["To relax.", "In water."]
    assert shares(smol.model, Goal(), PLAIN, brief)["early_stops"] > 1
    assert shares(smol.model, Goal(shortens=True), PLAIN, brief)["early_stops"] == 0
    assert shares(smol.model, Goal(shortens=True), PLAIN, [" ", " "])["early_stops"] > 1
