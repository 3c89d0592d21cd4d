import numpy as np
import pytest

from grail import api
from grail.core.metrics import predict
from grail.core.store import Store
from grail.jobs.scenarios import training_environment
from grail.logs.reading import load
from grail.training.gail import Trainer
from grail.training.recipes import Recipe, fit_policy
from tests.killing import kill_once
from tests.lm.doubles import TUNED, tiny_model
from tests.worlds import save, shop


def test_training_that_is_killed_and_resumed_ends_where_an_unbroken_run_does(grail, tmp_path):
    data, config = save({"events": shop()}, tmp_path / "data"), tmp_path / "settings.toml"
    config.write_text("refits = 0\n[training]\nsteps = 100\ncheckpoint_seconds = 0\n")
    command = ("train", data, "--config", config, "--out", tmp_path / "broken")
    kill_once("checkpoint.safetensors", tmp_path, *command)
    assert not (tmp_path / "broken/model.json").exists()
    assert "Resuming training from step" in grail(*command).stderr
    whole = api.train(data, tmp_path / "whole", config=config)
    assert api.Model(tmp_path / "broken").manifest["training"] == whole.manifest["training"]
    broken, unbroken = (tmp_path / name / "policy/weights.safetensors" for name in ("broken", "whole"))
    assert broken.read_bytes() == unbroken.read_bytes()


@pytest.mark.parametrize("kind", ["grpo", "supervised", "language", "rollouts"])
def test_every_kind_of_trainer_resumes(kind, tmp_path, monkeypatch):
    dataset = load(shop(people=15))
    training = {"steps": 8, "checkpoint_seconds": 0, "checks": 2}
    recipe = {
        "grpo": lambda: Recipe(policy="grpo", training=training),
        "supervised": lambda: Recipe(policy="supervised", training=training),
        "language": lambda: Recipe(
            model=tiny_model(tokenizer=TUNED), training=training | {"kl": 0.1, "trials": 0}
        ),
        "rollouts": lambda: Recipe(rollouts="replay", training=training),
    }[kind]()

    def fit(scratch=None):
        return fit_policy(recipe, dataset.choices(), 0, scratch, training_environment(recipe, dataset, 0))

    def interrupted(trainer, batch, collect=Trainer.collect):
        if batch.step == 5:
            raise KeyboardInterrupt
        return collect(trainer, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "collect", interrupted)
        fit(Store(tmp_path))
    assert (tmp_path / "checkpoint.safetensors").exists()
    resumed, whole = fit(Store(tmp_path)), fit()
    assert resumed.training == whole.training
    np.testing.assert_array_equal(*(predict(one.policy, dataset.choices()[:8]) for one in (resumed, whole)))


def test_a_network_that_waits_for_its_validation_splits_ends_as_one_that_never_paused():
    choices, recipe = load(shop(people=15)).choices(), Recipe(policy="supervised", training={"steps": 50})
    waited = fit_policy(recipe, choices)
    assert 4 < waited.training["chosen_step"] < waited.training["step"]
    straight = fit_policy(recipe, choices, start=waited)
    assert straight.training["step"] == waited.training["chosen_step"]
    np.testing.assert_allclose(*(predict(one.policy, choices) for one in (waited, straight)), atol=1e-6)
