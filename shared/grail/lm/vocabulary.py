"""A model's tokenizer, as prompts need it."""

import itertools
import re
import string
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from transformers import AutoTokenizer

from grail.core.errors import InputError
from grail.core.pretrained import loading
from grail.lm.chat import TUNED_NAME, ChatTemplate, stray_template
from grail.lm.interface import PROMPT_FORMAT, RUN_ONS


class Vocabulary:
    def __init__(self, name: str, prompt_format: int = PROMPT_FORMAT) -> None:
        self.name, self.prompt_format = name, prompt_format
        # Mistral's own tokenizer class reads no control token from text. And some of its models were
        # published with the wrong rule for splitting words, which transformers mends only if asked.
        options = {"mistral_format": False} | ({"fix_mistral_regex": True} if prompt_format > 1 else {})
        with loading(name):
            self.tokenizer = AutoTokenizer.from_pretrained(name, **options)
            if prompt_format > 1:
                _complete(name, self.tokenizer)
        self._chat = ChatTemplate(name, self.tokenizer, prompt_format)
        # Some, such as <think> and <tool_call>, steer a model without being marked special.
        tokens = self.tokenizer.added_tokens_decoder.values()
        added = [one.content for one in tokens if one.special or re.fullmatch(r"<.+>|\[.+\]", one.content)]
        control = sorted({*added, *self.tokenizer.all_special_tokens}, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, control)) or "(?!)")
        self._spelled = lru_cache(1024)(self._spell)

    @property
    def is_chat(self) -> bool:
        return self.tokenizer.chat_template is not None

    @cached_property
    def is_tuned(self) -> bool:
        """Some base models ship a chat template too. Theirs does not end a turn as the model ends a text."""
        if not self.is_chat:
            return False
        return str(self.tokenizer.eos_token) in self._chat.example() or bool(TUNED_NAME.search(self.name))

    @cached_property
    def start(self) -> list[int]:
        """The tokens with which the model has seen every text begin. Often one, or none."""
        marked, bare = self.tokenizer.encode("1"), self._encode_bare("1")
        added = list(itertools.takewhile(lambda token: token not in bare, marked))
        is_left_to_template = self.is_chat and "bos_token" in self.tokenizer.get_chat_template()
        first = self.tokenizer.bos_token
        if not added and is_left_to_template and first and self._chat.example().startswith(first):
            return [self.tokenizer.bos_token_id]
        return added

    def for_format(self, prompt_format: int) -> "Vocabulary":
        return self if prompt_format == self.prompt_format else _shared(self.name, prompt_format)

    def encode(self, prompt: str) -> list[int]:
        """It begins with `start` once, whether or not a chat template has written that."""
        return self.encode_all([prompt])[0]

    def encode_all(self, prompts: Sequence[str]) -> list[list[int]]:
        """In one call, which the tokenizer spreads over the processor's cores."""
        if not prompts:
            return []
        options = {"return_attention_mask": False, "verbose": False}
        if self.prompt_format == 1:
            return list(
                self.tokenizer(list(prompts), add_special_tokens=not self.is_chat, **options).input_ids
            )
        encoded, start = (
            self.tokenizer(list(prompts), add_special_tokens=False, **options).input_ids,
            self.start,
        )
        return [tokens if tokens[:1] == start[:1] else start + tokens for tokens in encoded]

    def encode_answer(self, answer: str) -> list[int]:
        """As it is spelled within a text. At the start of one, SentencePiece would put a space before it."""
        return self._after("a", answer) or self._after("\n", answer) or self._encode_bare(answer)

    def encode_answers(self, prompt: str, answers: Sequence[str]) -> list[tuple[int, ...]]:
        """Each answer as it is spelled after the prompt."""
        return self._spelled(prompt[-16:], tuple(answers))

    def _spell(self, tail: str, answers: tuple[str, ...]) -> list[tuple[int, ...]]:
        return [tuple(self._after(tail, answer) or self.encode_answer(answer)) for answer in answers]

    def _after(self, text: str, answer: str) -> list[int]:
        """Empty where one token would span the two."""
        before, together = self._encode_bare(text), self._encode_bare(text + answer)
        return together[len(before) :] if together[: len(before)] == before else []

    def _encode_bare(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def ordinary_tokens(self, below: int) -> list[int]:
        added = self.tokenizer.added_tokens_decoder
        return [token for token in range(min(len(self.tokenizer), below)) if token not in added]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    @cached_property
    def number_run_ons(self) -> dict[tuple[int, ...], list[int]]:
        """`RUN_ONS` in tokens."""
        vocabulary = self.tokenizer.get_vocab()
        marks = self.encode_answers("1", list(RUN_ONS))
        return {
            mark: sorted(token for text, token in vocabulary.items() if re.match(pattern, text))
            for mark, pattern in zip(marks, RUN_ONS.values(), strict=True)
        }

    def count(self, prompt: str) -> int:
        return len(self.encode(prompt))

    def plain(self, text: str) -> str:
        """Breaks up whatever would be read as a control token, so that users' text stays text."""
        return self._control.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        """The whole prompt, up to and including the first words of the answer."""
        instruction, request = self.plain(instruction), self.plain(request)
        if not self.is_chat:
            return f"{instruction}\n\n{request}\n\n{answer_start}"
        return self._chat.frame(instruction, request, answer_start)

    def labels(self, count: int) -> list[str]:
        """Labels for options: A to Z, then pairs of letters. After a space, each is one distinct token."""
        if count > len(self._labels):
            raise InputError(
                f"A slate needs {count} option labels, and '{self.name}' has {len(self._labels)} that are a "
                "single token. Use smaller slates, another model, or the compact network."
            )
        return self._labels[:count]

    @cached_property
    def _labels(self) -> list[str]:
        letters = string.ascii_uppercase
        by_token: dict[int, str] = {}
        for label in [*letters, *map("".join, itertools.product(letters, letters))]:
            tokens = self.encode_answer(f" {label}")
            if len(tokens) == 1 and tokens[0] != self.tokenizer.unk_token_id:
                by_token.setdefault(tokens[0], label)
        return list(by_token.values())


def _complete(name: str, tokenizer: Any) -> None:
    """One made from Mistral's tekken.json alone does not know its first token, and has no template."""
    if tokenizer.bos_token is None and {"<s>", "</s>", "[INST]"} <= tokenizer.get_added_vocab().keys():
        tokenizer.bos_token, tokenizer.eos_token, tokenizer.add_bos_token = "<s>", "</s>", True
    if tokenizer.chat_template is None:
        tokenizer.chat_template = stray_template(name, tokenizer)


_shared = lru_cache(4)(Vocabulary)
