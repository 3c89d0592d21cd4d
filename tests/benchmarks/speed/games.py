"""Playing a study beside transformers' `generate`."""

from contextlib import contextmanager

import numpy as np
import torch
import transformers

from grail.lm.backends import open_model
from grail.lm.settings import ModelSettings
from tests.benchmarks.speed.inputs import BACKSTORY_TOKENS, personas, play
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.lm.doubles import BASE, Scripted

ANSWER_TOKENS = 2  # the fewest that tell 1 from 10
DIGITS = [str(digit) for digit in range(10)]


def prompts_of(people):
    listener = Scripted()
    play(listener, people)
    return listener.scored


@contextmanager
def games_vs_generate():
    model = open_model(ModelSettings(name=BASE, device="cpu"))
    network = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=model.dtype)
    ours, theirs = personas(model.vocabulary, 1), personas(model.vocabulary, 1)

    def generate(prompt, **options):
        """One at a time. On a processor, a batch's padding mask costs more than the batch saves."""
        tokens = torch.tensor([model.vocabulary.encode(prompt)])
        return network.generate(
            tokens, max_new_tokens=ANSWER_TOKENS, do_sample=True, pad_token_id=0, **options
        )

    def answer_all():
        for prompt in prompts_of(next(theirs)):
            generate(prompt)
        return 1

    next(theirs)
    prompts = prompts_of(next(ours))
    logits = [
        generate(one, output_logits=True, return_dict_in_generate=True).logits[0] for one in prompts[::7]
    ]
    digits = [model.vocabulary.encode_answer(digit)[0] for digit in DIGITS]
    scored = np.exp(model.score(prompts, [DIGITS] * len(prompts)))[::7]
    gaps = np.abs(torch.cat(logits).softmax(1)[:, digits].numpy() - scored)
    yield Pair(
        Side("GRAIL", lambda: play(model, next(ours))["person_id"].nunique()),
        Side(f"transformers {transformers.__version__}", answer_all),
        "personas a second",
        f"{BASE}. In each turn both sides play the same new persona, with a backstory of "
        f"{BACKSTORY_TOKENS:,} tokens, in {len(prompts)} conditions. Ours gives the exact chance of each "
        f"answer from 0 to 10. `generate` draws one answer of {ANSWER_TOKENS} tokens for each.",
        agree("The largest gap in a first digit's probability", gaps.max(), 0.04),
        {"prompt_tokens": np.mean([model.vocabulary.count(prompt) for prompt in prompts])},
    )
