import io

import pytest

import dlm


@pytest.fixture
def talk(cli, checkpoint, monkeypatch):
    weights = checkpoint(ascii_only=True)
    cli("sweep", weights, "--random", 0, "--predict", "-o", "v.json")

    def run(*lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
        return cli("chat", "-m", weights, "--steer", "v.json", "--kappa", 2, "--max-tokens", 12)

    return run


def test_the_last_turn_is_answered_again_at_another_strength(talk, cli, checkpoint):
    steered, plain, back, fresh, _ = talk("Hi", "/again 0", "/again 2", "/again", "/quit", "Unsent").out.split("\n\n")
    flags = ["--prompt", "Hi", "--max-tokens", 12, "--temp", 0.7, "--json"]
    assert plain == cli("sample", "-m", checkpoint(ascii_only=True), *flags).json["records"][0]["text"]
    assert plain != steered == back != fresh


def test_the_conversation_is_remembered_until_it_is_cleared(talk):
    first, second, anew, _ = talk("Hi", "Hi", "/clear", "Hi").out.split("\n\n")
    assert second != first == anew


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("/again", "nothing has been said"),
        ("/kappa nan", "no strength"),
        ("/x", "no command"),
        ("a\udcff", "not UTF-8"),
    ],
)
def test_a_script_stops_at_a_wrong_command(talk, line, cause):
    outcome = talk(line, "Hi")
    assert (outcome.code, outcome.out, cause in outcome.err) == (1, "", True)


def test_a_reply_comes_in_pieces_and_a_refused_turn_leaves_no_trace(model):
    chat = dlm.Chat(dlm.Workbench(model), max_tokens=8)
    pieces = list(chat.say("Hi"))
    with pytest.raises(dlm.DlmError, match="context"):
        list(chat.say("long " * 200))
    assert len(pieces) > 1
    assert [turn["content"] for turn in chat.turns] == ["Hi", "".join(pieces)]
