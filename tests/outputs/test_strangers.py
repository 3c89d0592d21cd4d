"""What someone else hands over runs no code, and says so if it is damaged."""

import ast
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from jinja2.exceptions import SecurityError

import grail
from grail import api
from grail.core.errors import InputError
from grail.core.store import Store
from grail.features.embeddings import embed
from grail.jobs.model import unseen
from grail.logs.reading import load
from tests import awkward
from tests.lm.doubles import completion, serving, tiny_model
from tests.worlds import shop

SHOP = {"events": shop(people=2, steps=1)}
LOG = load(SHOP)
UNPICKLERS = {"pickle", "cloudpickle", "dill", "joblib", "marshal", "shelve"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    api.train(awkward.log(), folder, **awkward.SETTINGS | {"policy": "grail", "training": {"steps": 2}})
    return folder


@pytest.fixture
def theirs(whole, tmp_path):
    return Store(shutil.copytree(whole, tmp_path / "theirs"))


def open_everything(folder):
    model = api.Model(folder)
    stages = (
        model.policy,
        model.refits,
        model.discriminator,
        model.retriever,
        model.predictor,
        unseen(model, LOG),
    )
    return *stages, model.baseline("position"), model.baseline("logit"), repr(model)


def as_policy(store, kind, **stored):
    store.write_json("policy/policy.json", {"format_version": 1, "kind": kind})
    store.write_json(f"policy/{kind}.json", {"can_decline": False, **stored})
    return store.location


def silicon(store, **model):
    return as_policy(store, "silicon", model={"name": "theirs", **model}, prompt_tokens=None, seed=0)


def with_code(folder, marker):
    """A module that leaves a file if it is ever run."""
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w').close()\nclass Own: pass\n")


def test_the_source_has_no_way_to_unpickle():
    for path in Path(grail.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module] if isinstance(node, ast.ImportFrom) else [one.name for one in node.names]
                )
                assert not UNPICKLERS & set(names), path
            if isinstance(node, ast.Call):
                assert ast.unparse(node.func) not in ("eval", "exec", "torch.load", "pd.read_pickle"), path
            if isinstance(node, ast.keyword) and node.arg in ("trust_remote_code", "allow_pickle"):
                assert ast.unparse(node.value) == "False", path


def test_a_model_folder_holds_data_alone(whole):
    assert {Path(name).suffix for name in Store(whole).names()} == {".json", ".parquet", ".safetensors"}


@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "another kind"])
def test_damage_to_any_file_is_named(theirs, damage):
    for name in theirs.names():
        path = Path(theirs.location, name)
        content = path.read_bytes()
        if damage == "missing":
            path.unlink()
        else:
            path.write_bytes({"empty": b"", "cut short": content[: len(content) // 2]}.get(damage, b"7"))
        with pytest.raises(InputError, match=r"damaged|has no|not written by GRAIL") as caught:
            open_everything(theirs.location)
        assert str(path.parent) in str(caught.value) or path.parent.name in str(caught.value)
        path.write_bytes(content)
    open_everything(theirs.location)


def test_a_missing_or_mistyped_entry_never_crashes_the_opening(theirs):
    refused = 0
    for name in theirs.names():
        stored = theirs.read_json(name) if name.endswith(".json") and "trees" not in name else None
        if not isinstance(stored, dict):
            continue
        for key in stored:
            for changed in (
                {other: stored[other] for other in stored if other != key},
                stored | {key: [None]},
            ):
                Path(theirs.location, name).write_text(json.dumps(changed))
                try:
                    open_everything(theirs.location)
                except InputError:
                    refused += 1
        theirs.write_json(name, stored)
    assert refused > 80


@pytest.mark.parametrize("change", [lambda array: array.ravel()[:1], lambda array: array * np.nan])
def test_weights_of_another_shape_or_without_value_are_refused(theirs, change):
    arrays = theirs.read_arrays("policy/weights.safetensors")
    theirs.write_arrays("policy/weights.safetensors", {name: change(array) for name, array in arrays.items()})
    with pytest.raises(InputError, match=r"policy\S* is damaged"):
        api.predict(theirs.location, SHOP)


def test_a_policy_is_never_imported_by_a_stored_name(theirs, tmp_path, monkeypatch):
    with_code(tmp_path, tmp_path / "ran")
    monkeypatch.syspath_prepend(tmp_path)
    theirs.write_json("policy/policy.json", {"format_version": 1, "kind": "own:Own"})
    with pytest.raises(InputError, match="unknown kind"):
        api.predict(theirs.location, SHOP)
    assert not (tmp_path / "ran").exists()


def test_a_link_may_not_lead_out_of_the_folder(theirs, tmp_path):
    Path(theirs.location, "near.json").symlink_to("model.json")
    api.Model(theirs.location)
    (tmp_path / "diary.json").write_text("{}")
    Path(theirs.location, "policy/far.json").symlink_to(tmp_path / "diary.json")
    with pytest.raises(InputError, match=r"far\.json is a link that leads out"):
        api.Model(theirs.location)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pytorch_model.bin", {}, "may hold code"),
        ("modeling.py", {}, "may hold code"),
        ("config.json", {"attn_implementation": "owner/repository"}, "names a kernel"),
        (
            "config.json",
            {"text": {"_attn_implementation_internal": {"": "owner/repository"}}},
            "names a kernel",
        ),
        (
            "model.safetensors.index.json",
            {"weight_map": {"a": "../../other.safetensors"}},
            "not in the folder",
        ),
    ],
)
def test_a_language_models_weights_hold_no_code_and_no_path(theirs, name, content, message):
    as_policy(theirs, "language", name="theirs", settings={"weights": "all"})
    theirs.write_json(f"policy/weights/{name}", content)
    for stage in ("policy", "served"):
        with pytest.raises(InputError, match=message):
            getattr(api.Model(theirs.location), stage)


def test_a_stored_name_cannot_add_a_flag_to_the_serving_command(theirs):
    with pytest.raises(InputError, match="for a flag"):
        api.Model(silicon(theirs, name="--trust-remote-code")).served.command()


@pytest.mark.parametrize("key", ["engine", "Engine "])
def test_a_folder_chooses_no_arguments_for_vllm(theirs, key):
    with pytest.raises(InputError, match=r"trust_remote_code.*--trusted"):
        api.predict(silicon(theirs, backend="vllm", **{key: {"trust_remote_code": True}}), SHOP)


def test_a_server_under_another_spelling_is_still_a_server(theirs):
    with serving(lambda body: completion(" A")) as address, pytest.raises(InputError, match="--trusted"):
        api.predict(silicon(theirs, Backend="OpenAI", BaseURL=address, samples=1), SHOP)


def test_a_folder_chooses_a_server_and_a_key_only_if_it_is_trusted(theirs, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "made up")
    keys = []
    with serving(lambda body: keys.append(body["key"]) or completion(" A")) as address:
        folder = silicon(theirs, backend="openai", base_url=address, api_key_env="MY_SECRET", samples=1)
        with pytest.raises(InputError, match=f"the key in MY_SECRET, to {address}.*--trusted"):
            api.predict(folder, SHOP)
        assert not keys
        assert len(api.predict(api.Model(folder, trusted=True), SHOP)) == 6
    assert set(keys) == {"Bearer made up"}


def test_a_language_models_own_code_is_not_run_even_if_the_user_would_say_yes(theirs, tmp_path, monkeypatch):
    base = Path(shutil.copytree(tiny_model(), tmp_path / "base"))
    with_code(base, tmp_path / "ran")
    own = {"model_type": "own", "auto_map": dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "own.Own")}
    (base / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | own))
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    with pytest.raises(InputError, match="needs code of its own"):
        api.predict(silicon(theirs, name=str(base)), SHOP)
    assert not (tmp_path / "ran").exists()


def test_a_chat_template_cannot_reach_python(tmp_path):
    base = Path(shutil.copytree(tiny_model(), tmp_path / "base"))
    leave_a_file = f"cycler.__init__.__globals__.os.mkdir({str(tmp_path / 'ran')!r})"
    (base / "chat_template.jinja").write_text(f"{{{{ {leave_a_file} }}}}")
    with pytest.raises((SecurityError, InputError), match="unsafe"):
        api.play_game("late-delivery", model=str(base), people=2, out=tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_an_embedding_models_own_code_is_not_run(tmp_path):
    with_code(tmp_path, tmp_path / "ran")
    (tmp_path / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Own"}])
    )
    with pytest.raises(InputError, match="needs code of its own"):
        embed(["a title"], str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["{party.__class__}", "{party!r}", "{0}", "{__import__('os').getcwd()}"])
def test_a_studys_blanks_are_names_and_never_expressions(tmp_path, text):
    study = awkward.study(tmp_path / "study.toml")
    study.write_text(study.read_text().replace("And now?", text))
    with pytest.raises(InputError, match=r"study\.toml"):
        api.play_game(study, model="any", out=tmp_path / "out", dry_run=True)


@pytest.mark.parametrize(
    "stored", [{}, {"target": 3, "questions": []}, {"target": {"question": "a"}, "questions": {"a": 1}}]
)
def test_a_damaged_game_is_named(tmp_path, stored):
    Store(tmp_path).write_json("results.json", {"format_version": 1, "kind": "game", **stored})
    with pytest.raises(InputError, match=r"results\.json is damaged"):
        api.sample_size(tmp_path, effect=1)
