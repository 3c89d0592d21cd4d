"""A model in this process reads a transcript once, however many questions follow, in bounded memory."""

import numpy as np
import pytest

from grail.lm import local
from grail.lm.fast.decoder import Decoder
from grail.studies.design import Design
from grail.studies.play import Game, GameJob, Participant
from grail.studies.prompting import ModelSimulator
from grail.studies.study import Study
from tests.lm.doubles import tiny_model

# In a random order, so that people who are interviewed side by side wait on different kinds of question.
QUESTIONS = [{"name": name, "text": f"{name}?", "options": ["Yes", "No"]} for name in "abc"] + [
    {"name": name, "text": f"{name}?", "min": 0, "max": 1} for name in "def"
]
BLOCKS = {"all": {"items": list("abcdef"), "shuffle": True}}
STUDY = Study.parse(
    {"title": "Own", "year": 2019, "memory": True, "questions": QUESTIONS, "blocks": BLOCKS}, ""
)


def played(design, people, kept_tokens):
    """The table, the tokens that were read, and the most that were held."""
    stories = [Participant(str(n), str(n), {}, str(n), f"{n} " + "by the sea " * 100) for n in range(people)]
    sizes, read = [], Decoder.read

    def counted(decoder, tree, nodes, *rest):
        sizes.append((len(nodes), len(tree)))
        return read(decoder, tree, nodes, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "KEPT_TOKENS", kept_tokens)
        model = local.TransformersModel(tiny_model(), "cpu", "float32", frozen=True)
        patch.setattr(Decoder, "read", counted)
        job = GameJob(ModelSimulator(model), Game(design, {"pool": stories}))
        table = job.finish(map(job.run, job.plan()))
    return table, sum(new for new, _ in sizes), max(held for _, held in sizes)


@pytest.mark.parametrize(("ablation", "people"), [(False, 12), (True, 6)])
def test_transcripts_that_outgrow_the_usual_room_are_still_read_once(ablation, people):
    design = Design({"own": STUDY}, ["deepbind"], ablation=ablation)
    (whole, distinct, held), (table, read, most) = (played(design, people, room) for room in (10**6, 200))
    assert held >= distinct and read < 1.1 * distinct and most < 0.7 * distinct
    assert np.allclose(table["valid_mass"], whole["valid_mass"], rtol=1e-3)
