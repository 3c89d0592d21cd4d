"""The models, logs and personas that both sides of a benchmark are given."""

import itertools
import textwrap

import numpy as np

from grail.features.encoder import Encoder, Encoding
from grail.lm.devices import choose_device, choose_dtype
from grail.policies.language import LanguagePolicy
from grail.studies.design import Design
from grail.studies.play import PEOPLE_PER_UNIT, Game, GameJob, Participant
from grail.studies.prompting import ModelSimulator
from grail.studies.study import Study
from grail.training.gail import Trainer
from grail.training.networks import untrained_discriminator

# A peer's best setting. By default glibc hands large tensors back, and page faults double TRL's time.
KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**36}:glibc.malloc.hugetlb=1"
}
ATTENTIONS = ("sdpa", "eager")  # of transformers. Which is faster depends on the processor.
BACKSTORY_TOKENS = 1500
WORDS = textwrap.dedent("""
    we moved north when the mill closed and my mother found work at a school near the river where I learned
    to swim then came years of night shifts two children a small house old friends long winters church music
    debt garden brother army city farm winter wedding college truck kitchen illness neighbours vote union
    """).split()
FACTORS = {
    "partner_party": ["Democrat", "Republican"],
    "partner_age": ["thirty", "sixty"],
    "audience": ["will never learn", "will be told"],
}
STUDY = Study.parse(
    {
        "title": "Sharing, in eight conditions",
        "year": 2019,
        "instructions": "Here is $10 to divide between yourself and someone else. They are a "
        "{partner_party}, and about {partner_age} years old. They {audience} who made the choice. Each of "
        "you is paid your share if picked for payment.",
        "traits": {"party": ["Democrat", "Republican"]},
        "factors": {name: {"assignment": "within", "levels": levels} for name, levels in FACTORS.items()},
        "questions": [
            {"name": "sent", "text": "How much do you give?", "min": 0, "max": 10, "answer_start": "I give $"}
        ],
    },
    "The benchmark's study",
)
DESIGN = Design({"sharing": STUDY}, ["deepbind"])


def default_precision():
    return str(choose_dtype(choose_device())).removeprefix("torch.")


def default_trainer(recipe, choices):
    """As `grail train` makes it."""
    settings = recipe.training_settings()
    encoder = Encoder(Encoding.fit(choices.states, choices.slates, recipe.embedding_model))
    policy = LanguagePolicy(recipe.model, recipe.language, choices.can_decline)
    return Trainer(policy, untrained_discriminator(settings, encoder, choices, 0), choices, settings, seed=0)


def personas(vocabulary, count=PEOPLE_PER_UNIT):
    """Endless groups of people, each with a backstory that no one else has."""
    for group in itertools.count():
        people = []
        for number in range(group * count, (group + 1) * count):
            draws = np.random.default_rng(number)
            length = BACKSTORY_TOKENS + draws.integers(-20, 21)  # no kernel may count on one shape
            story = vocabulary.decode(vocabulary.encode(" ".join(draws.choice(WORDS, length)))[:length])
            traits = {"party": FACTORS["partner_party"][number % 2]}
            people.append(Participant(str(number), str(number), traits, str(number), story))
        yield people


def play(model, people, design=DESIGN):
    """As `grail game` plays them."""
    job = GameJob(ModelSimulator(model), Game(design, {"people": people}))
    return job.finish(map(job.run, job.plan()))
