"""dlm's side of each benchmark."""

from dataclasses import replace

import workload

import dlm


def load(settings):
    """A model that never ends a reply, so that both sides write the same number of tokens."""
    model = dlm.load_model(settings["model"], dlm.Runtime("torch", settings["device"], settings["dtype"]))
    return replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset()))


def sweep(settings):
    from dlm.steering.orders import run_alone
    from dlm.steering.trials import Trials

    model = load(settings)

    def work():
        prompts = tuple(tuple(model.tokenizer.encode_prompt(text)) for text in workload.sweep_prompts(settings))
        decoding = dlm.SweepSettings(max_tokens=workload.SWEEP_TOKENS, temperature=workload.TEMPERATURE).decoding
        trials = Trials(prompts, {model.shape.layers // 2: workload.sweep_unit(model.shape.width)}, decoding)
        run_alone(model, trials.run(dict.fromkeys(workload.KAPPAS, 1)))
        assert trials.column("nll").min() > 0
        return int(trials.column("tokens_by_prompt").sum())

    return work


def verify(settings):
    """The check itself. Calibration, one more pass over at most 512 tokens, is timed apart."""
    from dlm.verification.evidence import gather
    from dlm.verification.noise import remote_noise
    from dlm.verification.records import Candidate, Record, Token
    from dlm.verification.replay import replay
    from dlm.verification.verdict import run_tests

    referee = dlm.LocalReferee(settings["model"], dlm.Runtime("torch", settings["device"], settings["dtype"]))
    reference, tokenizer = referee.reference(), referee.model().tokenizer
    request = {"messages": [{"role": "user", "content": workload.REPLY_PROMPT}]} if tokenizer.chat else {}
    request |= {"prompt": workload.REPLY_PROMPT, "temperature": 1}
    others = [Candidate(id=token, logprob=-3) for token in range(300, 305)]
    records = []
    for text in workload.replies(settings):
        ids = tokenizer.encode_text(text, start_token=False)[: workload.REPLY_TOKENS]
        tokens = [Token(id=token, logprob=-1, alternatives=others) for token in ids]
        records.append(Record(text=tokenizer.decode(ids), tokens=tokens, request=request))
    replay(records[0], reference.vocabulary)  # Builds the vocabulary's table, as part of loading.

    def work():
        evidence = gather([replay(record, reference.vocabulary) for record in records], reference)
        run_tests(evidence, remote_noise("full")).probability()
        return len(records)

    return work


def align(settings):
    pairs = [dlm.TextPair(*pair) for pair in workload.bitext(settings)]
    options = dlm.AlignSettings(already_split=True, device=settings["device"])
    dlm.run_align([dlm.TextPair("one", "uno")], options)
    return lambda: len(dlm.run_align(pairs, options).pairs)


def attribute(settings):
    explainer = dlm.Explainer(workload.ATTRIBUTED_MODEL, dlm.Runtime(device=settings["device"], dtype="float32"))
    options = dlm.AlignSettings(encoder="none", alignments="position", prefix="shared", attribute="saliency")
    dlm.run_align([dlm.TextPair("one", "two", "Say")], options, explainer)
    pair = dlm.TextPair(workload.TARGET, workload.CONTRAST, workload.ATTRIBUTED_PROMPT)
    return lambda: len(dlm.run_align([pair], options, explainer).steps)


if __name__ == "__main__":
    workload.serve(globals())
