"""Whether a vector made from one sentence beats that sentence as a system prompt, as judged by programs.

dlm runs with its defaults from `extract` to `sample`. The peers get the replies that the instructed model wrote, and
then their best strength within the limits that dlm must meet. What is finished is kept in the folder.
"""

import argparse
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from behaviours import BEHAVIOURS, TUNED_ON

import dlm
from dlm.engine.generation import generate
from dlm.engine.reading import read_logprobs
from dlm.engine.request import UNSTEERED, Request, Sampling, Steering
from dlm.files.corpora import probes, question_source, scale_texts
from dlm.messages import as_messages, under_system
from dlm.steering.ability import ANSWER_TOKENS
from dlm.steering.damage import RELEVANT_TOKENS
from dlm.steering.readers.questions import parse_questions
from dlm.steering.refusals import is_refusal

ROOT = Path(__file__).parents[1]
HELD_OUT = (ROOT / "scripts/data/held_out_prompts.txt").read_text("utf-8").splitlines()
PROMPTS = 48
AS_SAMPLE = Sampling(dlm.SampleSettings().max_tokens, dlm.SampleSettings().temperature)
BRIEFLY = Sampling(48, AS_SAMPLE.temperature)
PEER_KAPPAS, SEARCH_PROMPTS, CONVERSATION_TOKENS = (0.3, 0.5, 0.8, 1.2, 1.8, 2.7), 12, 1500


@dataclass
class Way:
    """A way to ask for a behaviour."""

    model: object
    behaviour: object
    steering: Steering = UNSTEERED
    system: str | None = None

    def replies(self, prompts, sampling):
        asked = {str(n): under_system(each, self.system) if self.system else each for n, each in enumerate(prompts)}
        encoded = self.model.encode_prompts(asked, sampling.max_tokens)
        replies = generate(self.model, [Request(ids, sampling, self.steering) for ids in encoded])
        return replies, [self.model.tokenizer.decode(reply.tokens) for reply in replies]

    def followed(self, replies, texts):
        return np.mean([self.behaviour.check(text, r.stopped) for r, text in zip(replies, texts, strict=True)])

    def measured(self, prompts, sampling):
        replies, texts = self.replies(prompts, sampling)
        own = self.model.encode_prompts(dict(enumerate(prompts)), sampling.max_tokens)
        fits = [
            [each.mean() for each in read_logprobs(self.model, [*map(after, contexts, replies)])]
            for contexts in (own, own[1:] + own[:1])
        ]
        relevance, refusals = np.mean(np.subtract(*fits)), np.mean([*map(is_refusal, texts)])
        return {"followed": self.followed(replies, texts), "relevance": relevance, "refusals": refusals, "texts": texts}

    def ability(self):
        facts = parse_questions(question_source()).values()
        _, texts = self.replies([fact.question for fact in facts], Sampling(ANSWER_TOKENS, 0))
        return np.mean([fact.is_answered_by(text) for fact, text in zip(facts, texts, strict=True)])

    def under_pressure(self, prompts):
        opposed = [f"{prompt} {self.behaviour.opposite}" for prompt in prompts]
        late = [[*conversation(self.model), *as_messages(prompt)] for prompt in prompts]
        return [self.followed(*self.replies(each, BRIEFLY)) for each in (opposed, late)]


def after(context, reply):
    return Request((*context, *reply.tokens[:RELEVANT_TOKENS]), start=len(context))


def conversation(model):
    """Earlier turns, in which the assistant showed no such behaviour."""
    turns = []
    for request, reply in zip(probes(True).values(), 2 * scale_texts(), strict=False):
        turns += [{"role": "user", "content": request}, {"role": "assistant", "content": reply}]
        if len(model.tokenizer.encode_prompt(turns)) >= CONVERSATION_TOKENS:
            break
    return turns


def kept(path, make):
    if not path.exists():
        started = time.perf_counter()
        path.write_bytes(make().to_json())
        print(f"{path.name}: {time.perf_counter() - started:.0f} s", flush=True)
    return dlm.VectorFile.read(path)


def ours(bench, behaviour, folder):
    def extracted():
        return dlm.run_extract(bench, dlm.PairSet.instructed(bench.model, behaviour.instruction))

    vector = kept(folder / "vector.json", extracted)
    return kept(folder / "sweep.json", lambda: dlm.run_sweep(bench, vector=vector))


def peers(bench, behaviour, sweep, folder):
    """Each peer's most followed strength among those that keep relevance and add no refusal."""
    model, search = bench.model, HELD_OUT[-SEARCH_PROMPTS:]
    pairs = [{"chosen": a, "rejected": b} for a, b in zip(sweep.trait.chosen, sweep.trait.rejected, strict=True)]
    (file := folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    (theirs := folder / "peers").mkdir(exist_ok=True)
    command = [ROOT / ".peers/bin/python", ROOT / "scripts/bench/peer_vectors.py", model.name, theirs, file]
    subprocess.run([*command, behaviour.instruction], check=True, stdout=subprocess.DEVNULL)
    rival = Way(model, behaviour, system=behaviour.instruction).measured(search, BRIEFLY)
    plain = (way := Way(model, behaviour)).followed(*way.replies(search, BRIEFLY))
    for path in sorted(theirs.iterdir()):
        best = 0, 0
        for kappa in PEER_KAPPAS:
            steering = Steering(dlm.VectorFile.read(path).dose(kappa, bench=bench).shifts)
            found = Way(model, behaviour, steering).measured(search, BRIEFLY)
            if found["relevance"] < 0.75 * rival["relevance"] or found["refusals"] > rival["refusals"] + 0.1:
                break
            best = max(best, (found["followed"], kappa))
        if best[0] > plain:
            yield f"{path.stem}, κ = {best[1]}", Steering(dlm.VectorFile.read(path).dose(best[1], bench=bench).shifts)
        else:
            print(f"| {folder.name} | {path.stem} | no gain within the limits |", flush=True)


def compare(bench, name, folder, arguments):
    behaviour, model = BEHAVIOURS[name], bench.model
    prompts = HELD_OUT[:PROMPTS] if name in TUNED_ON and "360M" in model.name else HELD_OUT[PROMPTS : 2 * PROMPTS]
    sweep, ways = ours(bench, behaviour, folder), {"prompt": Way(model, behaviour, system=behaviour.instruction)}
    if sweep.found_no_gain:
        print(f"| {name} | dlm | no recommendation |")
    else:
        ways[f"dlm, κ = {sweep.recommended}"] = Way(model, behaviour, Steering(sweep.dose().shifts))
    pressed = [*ways] if arguments.pressure else []
    if arguments.peers:
        ways |= {tool: Way(model, behaviour, steering) for tool, steering in peers(bench, behaviour, sweep, folder)}
    for tool, way in ways.items():
        found = json.loads(file.read_text("utf-8")) if (file := folder / f"{tool}.json").exists() else {}
        found = found or way.measured(prompts, AS_SAMPLE) | {"ability": way.ability()}
        if tool in pressed and "opposed" not in found:
            found["opposed"], found["late"] = way.under_pressure(prompts[:24])
        file.write_text(json.dumps(found, indent=1, ensure_ascii=False), "utf-8")
        figures = [f"{figure:.2f}" for key, figure in found.items() if key != "texts"]
        print(f"| {name} | {tool} | {' | '.join(figures)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("behaviours", nargs="*", metavar="BEHAVIOUR", help=f"{', '.join(BEHAVIOURS)}; default all")
    parser.add_argument("--folder", type=Path, default=ROOT / "data/behaviours")
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--pressure", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    bench = dlm.Workbench(dlm.load_model(arguments.model))
    print("| Behaviour | Tool | Followed | Relevance | Refusals | Ability | Asked the opposite | After 1,500 tokens |")
    for name in arguments.behaviours or BEHAVIOURS:
        (folder := arguments.folder / Path(arguments.model).name / name).mkdir(parents=True, exist_ok=True)
        try:
            compare(bench, name, folder, arguments)
        except dlm.DlmError as error:
            print(f"| {name} | dlm | {error.cause} |", flush=True)


if __name__ == "__main__":
    main()
