"""A short chain on real weights. tests/benchmarks/game-chain runs the whole one."""

import pandas as pd

from grail.api import generate_personas, match_personas, play_game
from grail.personas.bank import read_bank
from tests.lm.doubles import BASE, TUNED, tiny_model


def test_a_real_model_tells_a_story_and_gives_valid_answers(tmp_path):
    (tmp_path / "short.toml").write_text('questions = ["Where do you stand politically?"]')
    bank, pool = tmp_path / "bank.jsonl", pd.DataFrame({"person_id": ["a"], "party": ["Democrat"]})
    critic = tiny_model(tokenizer=TUNED)
    generate_personas(
        model=BASE, critic=critic, count=1, answer_tokens=20, interview=tmp_path / "short.toml", out=bank
    )
    [persona] = read_bank(bank)
    assert persona.backstory.startswith("Question: Where do you stand politically?\n\nAnswer: ")
    assert match_personas(pool, bank).pairs["weight"].tolist() == [persona.traits["party"]["Democrat"]]
    results = play_game("dictator-2019", model=BASE, pool=pool, personas=bank, out=tmp_path / "run")
    assert results["answers"]["valid_mass"] > 0.5
    assert results["model"]["parameters"] == 134_515_008
