"""`dlm chat`."""

from typing import Annotated

import typer

from dlm.cli import options


def chat(
    model: Annotated[str, typer.Option("--model", "-m", metavar="MODEL", help=options.MODEL_HELP)],
    steer: options.Steer = None,
    kappa: options.Kappa = None,
    layer: options.Layer = None,
    allow_other_model: options.AllowOtherModel = False,
    system: options.System = None,
    max_tokens: options.MaxTokens = 512,
    temp: options.Temperature = 0.7,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    template_args: options.TemplateArgs = None,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    """Talk to a model, and try a vector at different strengths. Type /help for the commands."""
    options.only_with("--steer", steer, {"--kappa": kappa, "--layer": layer})
    template = options.template_args(template_args, raw)

    from dlm.cli.dialogue import converse
    from dlm.cli.progress import progress_bar
    from dlm.engine.loading import load_model
    from dlm.engine.model import Runtime
    from dlm.steering.jobs.adapters import read_steering
    from dlm.steering.jobs.chat import Chat
    from dlm.steering.jobs.workbench import Workbench

    files = [read_steering(path) for path in steer or []]
    with progress_bar():
        loaded = load_model(model, Runtime(backend, device, dtype, raw, trust_remote_code, template_args=template))
    conversation = Chat(Workbench(loaded), files, system, max_tokens, temp, seed, layer, allow_other_model)
    conversation.steer(kappa)
    converse(conversation)
