"""Playing a survey with memory beside transformers' `generate`."""

import itertools
from contextlib import contextmanager

import numpy as np
import torch
import transformers

from grail.core.records import batches
from grail.lm.backends import open_model
from grail.lm.settings import ModelSettings
from grail.studies.design import Design
from grail.studies.study import Study
from tests.benchmarks.speed.inputs import ATTENTIONS, BACKSTORY_TOKENS, FACTORS, personas, play
from tests.benchmarks.speed.pairs import Pair, Side, agree, fastest
from tests.lm.doubles import BASE, Scripted

BATCHES = (1, 2)  # that the peer may use. On a processor, padding's mask can cost more than a batch saves.
SERVICES = ["schools", "hospitals", "roads", "libraries", "parks"]
ASKED = {
    "How satisfied are you with the {} in your area?": ["Very", "Fairly", "Not very", "Not at all"],
    "Should the council spend more or less on {} next year?": ["More", "The same", "Less", "I do not know"],
    "Over the past five years, how have the local {} changed?": ["For the better", "Hardly", "For the worse"],
    "Would you pay a higher tax if all of it went to {}?": ["Yes", "Perhaps", "No"],
}
STUDY = Study.parse(
    {
        "title": "Local services",
        "year": 2019,
        "memory": True,
        "instructions": "These questions are about the place where you live.",
        "traits": {"party": FACTORS["partner_party"]},
        "questions": [
            {"name": f"{service}_{number}", "text": text.format(service), "options": options}
            for service in SERVICES
            for number, (text, options) in enumerate(ASKED.items())
        ],
    },
    "The benchmark's survey",
)
DESIGN = Design({"services": STUDY}, ["deepbind"])


class Generating(Scripted):
    """Answers with one token from `generate`, whose logits give each letter's chance."""

    def __init__(self, model, attention="sdpa", batch=1):
        super().__init__()
        model.network.set_attn_implementation(attention)  # which our own layers do not use
        self._network, self._tokenizer, self._batch = model.network, model.renderer.tokenizer, batch
        self._tokenizer.pad_token = self._tokenizer.eos_token

    def score(self, prompts, answers, **_):
        logits = torch.cat([self._logits(prompts[rows]) for rows in batches(len(prompts), self._batch)])
        letters = torch.tensor([self._tokenizer.convert_tokens_to_ids(list(own)) for own in answers])
        return logits.log_softmax(1).gather(1, letters).double().numpy()

    def _logits(self, prompts):
        tokens = self._tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        return self._network.generate(
            **tokens, max_new_tokens=1, pad_token_id=0, output_logits=True, return_dict_in_generate=True
        ).logits[0]


def last_gap(people):
    """In float32, on the last question. Ours has then kept the keys and values of all the others."""
    model, asked = open_model(ModelSettings(name=BASE, device="cpu", precision="float32")), []
    score = model.score

    def recorded(prompts, answers, **options):
        asked.append((prompts, answers, score(prompts, answers, **options)))
        return asked[-1][-1]

    model.score = recorded
    play(model, people, DESIGN)
    assert len(asked) == len(STUDY.questions), "Each answer must be drawn before the next question is put."
    prompts, answers, ours = asked[-1]
    return np.abs(np.exp(ours) - np.exp(Generating(model).score(prompts, answers))).max()


def best_setting(model, prompts):
    """The peer's attention and batch size. The trial is also its warm-up, since a turn takes it a minute."""

    def answer(setting):
        attention, batch = setting
        return len(Generating(model, attention, batch).score(prompts[:batch], [["A"]] * batch))

    return fastest(itertools.product(ATTENTIONS, BATCHES), answer)


@contextmanager
def survey_vs_generate():
    model = open_model(ModelSettings(name=BASE, device="cpu"))
    first = next(personas(model.renderer, max(BATCHES)))
    agreement = agree(
        "The largest gap in an option's probability on the last question, in float32",
        last_gap(first[:1]),
        1e-3,
    )
    play(listener := Scripted(), first, DESIGN)
    attention, batch = best_setting(model, listener.scored[len(listener.scored) // 2 :])
    peer = Generating(model, attention, batch)
    ours, theirs = (personas(model.renderer, batch) for _ in range(2))

    yield Pair(
        Side("GRAIL", lambda: play(model, next(ours), DESIGN)["person_id"].nunique()),
        Side(
            f"transformers {transformers.__version__}",
            lambda: play(peer, next(theirs), DESIGN)["person_id"].nunique(),
        ),
        "personas a second",
        f"{BASE}. In each turn both sides play the same new personas, with backstories of "
        f"{BACKSTORY_TOKENS:,} tokens, through {len(STUDY.questions)} closed questions. Each answer is drawn "
        "from the letters' chances, and joins the transcript before the next question. `generate` reads the "
        f"transcript and writes one token for each question. A turn is one batch of {batch}. That size "
        f"and the attention '{attention}' were its fastest in a trial. Ours has no warm-up.",
        agreement,
        {"prompt_tokens": np.mean([model.renderer.count(prompt) for prompt in listener.scored])},
        warm_ups=0,
    )
