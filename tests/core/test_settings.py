import pytest

from grail.core.errors import InputError
from grail.core.settings import read_toml
from grail.jobs.comparison import parse_policies
from grail.jobs.config import Config
from grail.lm.settings import model_settings


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_text(text, encoding=encoding)
        return tmp_path / "mine.toml"

    return save


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("policy = “grail”", "curly quotes"),
        ('policy = "grail”', "curly quotes"),
        ("clip = 0,5", "has a comma"),
        ("training = { clip = 0,5 }", "has a comma"),
        ("clip = .5", "starts with a point"),
        ("keep = [007]", "starts with a zero"),
        ("regularise = yes", "true or false"),
        ("regularise = False", "true or false"),
        ("policy = grail", "text in quotes"),
        ("keep = [-a1]", "text in quotes"),
        ("policy: grail", "in place of the colon"),
        ("batch size = 4", "key has a space"),
        ("[factors.partner party]", "key has a space"),
        ("âge = []", "key with accents"),
        ("policy =", "no value"),
        ('model = "C:\\models"', "backslash"),
        ('policy = "grail', "Close the quotes"),
        ("folds = 4", "given twice"),
        ("```toml", "Markdown fence"),
    ],
)
def test_what_is_not_toml_is_refused_with_its_line_and_cause(saved, line, cause):
    with pytest.raises(InputError, match=rf"mine.toml is not valid TOML.*line 3.*{cause}"):
        Config.layered(saved(f"```toml\nfolds = 3\n{line}\nrefits = 1\n```"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_file_in_another_encoding_reads_the_same(saved, encoding):
    assert read_toml(saved('folds = 3\nmodel = "thé"', encoding)) == {"folds": 3, "model": "thé"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nsteps = 1.000", "training.steps: 1.000 could be 1000 or 1"),
        ('[training]\nclip = "1,500"', "training.clip: 1,500 could be 1500 or 1.5"),
        ("[training]\nsteps = true", "training.steps: give a number"),
        ("[knn]\nk = [1, 0]", r"knn.k \(number 2\): .*greater than 0"),
        ("folds = 3\nFolds = 4", "'folds' is given twice"),
        ("[Training]\nstep = 3", "training: 'step' is not a setting. Did you mean 'steps'"),
    ],
)
def test_what_could_mean_two_things_or_nothing_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        Config.layered(saved(text))


def test_flags_go_before_a_file_in_any_spelling(saved):
    path = saved('Policy = "Supervised"\n[Training]\nSteps = "7"\nlearningRate = "0,125"')
    config = Config.layered(path, policy="grail", training={"steps": 9})
    assert config.given() == {"policy": "grail", "training": {"steps": 9, "learning_rate": 0.125}}
    assert parse_policies(str(saved('POLICY = "Silicon"')), "small")["mine"].model == "small"
    assert model_settings(saved('Name = "m"\nBackend = "vLLM"'), backend="openai").backend == "openai"
