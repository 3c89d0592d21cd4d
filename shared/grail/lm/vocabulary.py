"""A model's tokenizer, as prompts need it."""

import itertools
import re
import string
from collections.abc import Sequence
from functools import cached_property, lru_cache

from transformers import AutoTokenizer

from grail.core.errors import InputError
from grail.core.pretrained import loading
from grail.lm.interface import RUN_ONS


class Vocabulary:
    def __init__(self, name: str) -> None:
        self.name = name
        with loading(name):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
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
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "."}]
        talk = self.tokenizer.apply_chat_template(turns, tokenize=False)
        return str(self.tokenizer.eos_token) in talk or bool(re.search(r"(?i)instruct|chat|-it\b", self.name))

    def encode(self, prompt: str) -> list[int]:
        """A chat template writes its own special tokens. Other prompts get the tokenizer's."""
        return self.encode_all([prompt])[0]

    def encode_all(self, prompts: Sequence[str]) -> list[list[int]]:
        """In one call, which the tokenizer spreads over the processor's cores."""
        if not prompts:
            return []
        options = {"add_special_tokens": not self.is_chat, "return_attention_mask": False, "verbose": False}
        return list(self.tokenizer(list(prompts), **options)["input_ids"])

    def encode_answer(self, answer: str) -> list[int]:
        return list(self.tokenizer.encode(answer, add_special_tokens=False))

    def encode_answers(self, prompt: str, answers: Sequence[str]) -> list[tuple[int, ...]]:
        """Each answer as it is spelled after the prompt. Alone, some tokenizers start it with a space."""
        return self._spelled(prompt[-16:], tuple(answers))

    def _spell(self, tail: str, answers: tuple[str, ...]) -> list[tuple[int, ...]]:
        before = self.encode_answer(tail)
        together = [self.encode_answer(tail + answer) for answer in answers]
        return [
            tuple(tokens[len(before) :] if tokens[: len(before)] == before else self.encode_answer(answer))
            for answer, tokens in zip(answers, together, strict=True)
        ]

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
        messages = [{"role": "system", "content": instruction}, {"role": "user", "content": request}]
        opening = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return f"{opening}{answer_start}"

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
