"""Prompts in real models' chat templates, which TRL ships, and in tokenizers of each kind."""

import base64
import json
import string
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from grail.core.errors import InputError
from grail.core.store import Store
from grail.lm.render import PROMPT_FORMAT, ChatTemplate, Renderer
from grail.lm.settings import ModelSettings
from grail.logs.reading import load
from grail.policies.language import LanguagePolicy
from grail.policies.registry import LanguageSettings, load_policy, save_policy
from grail.policies.serving import Served
from grail.policies.silicon import SiliconPolicy
from tests.lm.architectures import published
from tests.worlds import world

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
CHARACTERS = [*string.ascii_letters, *string.digits, *string.punctuation, "\n"]


def template(name):
    return (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")


def sentencepiece(folder, chat=None, *, legacy=True, marks="<s> $A"):
    """It starts each text with a space, by a normaliser as in Llama 2 or else by a pre-tokenizer."""
    joined = string.ascii_uppercase
    pieces = ["<s>", "</s>", "▁", *CHARACTERS, *(f"▁{letter}" for letter in joined)]
    merges = [("▁", letter) for letter in joined]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(marks, special_tokens=[("<s>", 0), ("</s>", 1)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=chat
    ).save_pretrained(folder)
    return Renderer(str(folder))


@pytest.fixture(scope="module")
def framed(tmp_path_factory):
    tokenizer = sentencepiece(tmp_path_factory.mktemp("words")).tokenizer

    def frame(name, answer_start="Answer:"):
        tokenizer.chat_template = template(name)
        return ChatTemplate(name, tokenizer).frame("Be brief.", "Tea or coffee?", answer_start)

    return frame


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("qwen2_5", "<|im_start|>assistant\n"),
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_5_think", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "assistant\n<think>\n\n</think>\n\n"),
        ("deepseek_r1_distill", "<think>\n\n</think>\n\n"),
        ("glm5_3", "<|assistant|><think></think>"),
        ("gptoss", "<|start|>assistant<|channel|>final<|message|>"),
        ("gemma", "Be brief.\n\nTea or coffee?<end_of_turn>\n<start_of_turn>model\n"),  # no system role
        ("mistral_v3", "Be brief.\n\nTea or coffee? [/INST]"),
        ("smolvlm", "Assistant: "),  # it takes text only in parts
    ],
)
def test_the_answer_starts_where_the_model_would_give_it(framed, name, ending):
    prompt = framed(name)
    assert prompt.endswith(f"{ending}Answer:") and "Be brief." in prompt and "Tea or coffee?" in prompt


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_5_think", "qwen3_thinking_2507", "olmo3_think"])
def test_a_policy_that_reasons_opens_one_thought(framed, name):
    assert framed(name, "<think>").endswith("<|im_start|>assistant\n<think>")


@pytest.mark.parametrize(("name", "date"), [("llama3_2", "15 Jan 2025"), ("gptoss", "2025-01-15")])
def test_a_template_is_always_told_the_same_date(framed, name, date):
    assert f"ate: {date}\n" in framed(name)


@pytest.mark.parametrize(
    ("chat", "marks"),
    [(None, "<s> $A"), (None, "<s> $A </s>"), ("llama3", "<s> $A"), ("llama3", "$A"), ("phi4", "<s> $A")],
)
def test_every_prompt_has_one_beginning_and_no_end(tmp_path, chat, marks):
    words = sentencepiece(tmp_path, chat and template(chat), marks=marks)
    for tokens in words.encode_all(["Question: Why?", words.frame("Be brief.", "Why?", "Answer:")]):
        assert tokens[0] == 0 and tokens.count(0) == 1 and tokens[-1] != 1


@pytest.mark.parametrize("legacy", [True, False])
def test_sentencepiece_adds_no_space_to_an_answer(tmp_path, legacy):
    words = sentencepiece(tmp_path, legacy=legacy)
    spelled = words.tokenizer.convert_ids_to_tokens
    assert words.labels(3) == ["A", "B", "C"]
    assert [spelled(words.encode_answer(text)) for text in (" B", "B", "</")] == [["▁B"], ["B"], ["<", "/"]]
    assert [spelled(list(one)) for one in words.encode_answers("I give", [" 1", "1"])] == [["▁", "1"], ["1"]]


@pytest.mark.parametrize("name", ["Mistral-Base", "Mistral-Instruct"])
def test_a_model_with_only_a_tekken_file_is_prompted_as_mistral_does(tmp_path, name):
    control = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "<pad>"]
    pieces = [*(bytes([byte]) for byte in range(256)), b" A"]
    sizes = {"default_vocab_size": len(pieces) + len(control), "default_num_special_tokens": len(control)}
    tekken = {
        "config": {"pattern": r" ?\p{L}+|\p{N}|[^\p{L}\p{N}]", "version": "v7", **sizes},
        "vocab": [{"rank": n, "token_bytes": base64.b64encode(one).decode()} for n, one in enumerate(pieces)],
        "special_tokens": [
            {"rank": n, "token_str": one, "is_control": True} for n, one in enumerate(control)
        ],
    }
    transformers.MistralConfig().save_pretrained(tmp_path / name)
    (tmp_path / name / "tekken.json").write_text(json.dumps(tekken))
    words = Renderer(str(tmp_path / name))
    tokens = words.encode(words.frame("Be brief.", "Why [INST]?", "Option"))
    assert words.is_tuned == ("Instruct" in name) and words.labels(1) == ["A"]
    assert [token for token in tokens if token < len(control)] == ([1, 5, 6, 3, 4] if words.is_tuned else [1])


def test_a_template_that_is_kept_with_the_image_processor_is_found(tmp_path):
    (folder := tmp_path / "model-it").mkdir()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template("gemma3")}))
    assert sentencepiece(folder).frame("Be brief.", "Why?", "").endswith("<start_of_turn>model\n")


@pytest.mark.parametrize("kind", ["language", "silicon"])
def test_a_stored_policy_keeps_the_prompts_that_it_was_made_with(tmp_path, kind, caplog):
    words, name = sentencepiece(tmp_path / "model", template("qwen3"), legacy=False), str(tmp_path / "model")
    config = published("llama")[1].config.to_dict() | {"vocab_size": len(words.tokenizer)}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).save_pretrained(name)
    if kind == "language":
        made = LanguagePolicy(name, LanguageSettings(precision="float32"), False)
    else:
        made = SiliconPolicy(ModelSettings(name=name, precision="float32"), False, None, 0)
    save_policy(made, store := Store(tmp_path / "policy"))
    some = load(world(0, 5, steps=1).data).choices()[np.arange(2)]
    expected = made.probabilities(some.states, some.slates)
    assert load_policy(store).probabilities(some.states, some.slates) == pytest.approx(expected, abs=1e-5)

    assert "has changed" not in caplog.text
    sentencepiece(tmp_path / "model", template("qwen2_5"), legacy=False)
    load_policy(store)
    assert "chat template of" in caplog.text and "has changed" in caplog.text
    sentencepiece(tmp_path / "model", template("qwen3"), legacy=False)

    stored = store.read_json(f"{kind}.json")
    (stored if kind == "language" else stored["model"])["prompt_format"] = PROMPT_FORMAT + 1
    store.write_json(f"{kind}.json", stored)
    with pytest.raises(InputError, match="format"):
        load_policy(store)

    del stored["fingerprint"]
    del (stored if kind == "language" else stored["model"])["prompt_format"]  # as the first release wrote it
    store.write_json(f"{kind}.json", stored)
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    then = words.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    for model in (load_policy(store).model, Served(store).prompted(made.model).model):
        assert model.renderer.encode(model.frame("Be brief.", "Why?", "")) == then
    assert made.model.renderer.encode(made.model.frame("Be brief.", "Why?", "")) != then
