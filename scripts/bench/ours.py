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
        trials = Trials(prompts, model.shape.layers // 2, workload.sweep_unit(model.shape.width), decoding)
        run_alone(model, trials.run(dict.fromkeys(workload.KAPPAS, 1)))
        assert trials.column("nll").min() > 0
        return int(trials.column("tokens_by_prompt").sum())

    return work


if __name__ == "__main__":
    workload.serve(globals())
