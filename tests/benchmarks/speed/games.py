"""Playing a study beside transformers' `generate`."""

from contextlib import contextmanager

import numpy as np
import torch
import transformers

from grail.lm.backends import open_model
from grail.lm.settings import ModelSettings
from tests.benchmarks.speed.inputs import ATTENTIONS, BACKSTORY_TOKENS, personas, play
from tests.benchmarks.speed.pairs import Pair, Side, agree, fastest
from tests.lm.doubles import BASE, Scripted

ANSWER_TOKENS = 2  # the fewest that tell 1 from 10
DIGITS = [str(digit) for digit in range(10)]


def prompts_of(people):
    listener = Scripted()
    play(listener, people)
    return listener.scored


def generate(model, prompt, **options):
    """One at a time. On a processor, a batch's padding mask costs more than the batch saves."""
    tokens = torch.tensor([model.renderer.encode(prompt)])
    return model.network.generate(
        tokens, max_new_tokens=ANSWER_TOKENS, do_sample=True, pad_token_id=0, **options
    )


def first_digits(model, prompts):
    """Their chances after the last prompt, by our scoring of all the prompts and by `generate`."""
    logits = generate(model, prompts[-1], output_logits=True, return_dict_in_generate=True).logits[0][0]
    theirs = logits.softmax(0)[[model.renderer.encode_answer(digit)[0] for digit in DIGITS]].numpy()
    return np.exp(model.score(prompts, [DIGITS] * len(prompts)))[-1], theirs


@contextmanager
def games_vs_generate():
    model = open_model(ModelSettings(name=BASE, device="cpu"))
    ours, theirs = personas(model.renderer, 1), personas(model.renderer, 1)
    next(theirs)
    prompts = prompts_of(next(ours))
    # In bfloat16, rounding alone moves a probability by hundredths, which would hide a fault.
    scored, exact = first_digits(
        open_model(ModelSettings(name=BASE, device="cpu", precision="float32")), prompts
    )
    rounding = [float(np.abs(each - exact).max()) for each in first_digits(model, prompts)]

    def answer(asked, attention):
        model.network.set_attn_implementation(attention)  # which our own layers do not use
        for prompt in asked:
            generate(model, prompt)
        return 1

    best = fastest(ATTENTIONS, lambda attention: answer(prompts[:1], attention))

    yield Pair(
        Side("GRAIL", lambda: play(model, next(ours))["person_id"].nunique()),
        Side(f"transformers {transformers.__version__}", lambda: answer(prompts_of(next(theirs)), best)),
        "personas a second",
        f"{BASE}. In each turn both sides play the same new persona, with a backstory of "
        f"{BACKSTORY_TOKENS:,} tokens, in {len(prompts)} conditions. Ours gives the exact chance of each "
        f"answer from 0 to 10. `generate` draws one answer of {ANSWER_TOKENS} tokens for each, "
        f"with the attention '{best}', which was its fastest in a trial.",
        agree(
            "The largest gap in a first digit's probability, in float32", np.abs(scored - exact).max(), 1e-3
        ),
        {
            "prompt_tokens": np.mean([model.renderer.count(prompt) for prompt in prompts]),
            "largest_gap_from_float32": dict(zip(("ours", "peer"), rounding, strict=True)),
        },
    )
