"""Writing a prompt in a model's chat template, up to where its answer begins."""

import json
import logging
import re
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
from transformers.utils import cached_file

from grail.core.errors import InputError
from grail.lm.interface import PROMPT_FORMAT

TUNED_NAME = re.compile(r"(?i)instruct|chat|-it\b")
THINK = "<think>"
# What a template is told when it asks for today's date, so that a run can be repeated on another day.
TODAY = datetime(2025, 1, 15)
DATE_CODES = {code: TODAY.strftime(code) for code in [*(f"%{x}" for x in "aAbBdeFHIjmMpSTyY"), "%-d", "%-m"]}
FIXED_CLOCK = (
    "{%- macro strftime_now(format) -%}{%- set date = namespace(text=format) -%}"
    "{%- for code, value in date_codes.items() -%}{%- set date.text = date.text.replace(code, value) -%}"
    "{%- endfor -%}{{ date.text }}{%- endmacro %}"
)
# Mistral leaves this to a library of its own, and publishes some models with no template.
TEKKEN = (
    "{{ bos_token }}{% for turn in messages %}"
    "{% if turn.role == 'system' %}[SYSTEM_PROMPT]{{ turn.content }}[/SYSTEM_PROMPT]"
    "{% elif turn.role == 'user' %}[INST]{{ turn.content }}[/INST]"
    "{% else %}{{ turn.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
INSTRUCTION, REQUEST, ANSWER = "An instruction", "A request", "An answer"  # to see what a template does

log = logging.getLogger(__name__)


class ChatTemplate:
    def __init__(self, name: str, tokenizer: Any, prompt_format: int = PROMPT_FORMAT) -> None:
        self._name, self._tokenizer, self._prompt_format = name, tokenizer, prompt_format

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        """The model gets no turn to think in, unless `answer_start` opens one."""
        turns = _turns(instruction, request, *self._layout)
        if self._prompt_format == 1:
            return self._render(turns, add_generation_prompt=True) + answer_start
        thinks = answer_start.startswith(THINK)
        opening = self._opening(turns, thinks) + self._lead_ins[thinks]
        if thinks:
            opening = re.sub(r"<think>\s*(?:</think>\s*)?\Z|</think>\s*\Z", "", opening)
        elif opening.rstrip().endswith(THINK):  # a model that always thinks
            opening = f"{opening.rstrip()}\n\n</think>\n\n"
        return opening + answer_start

    def example(self) -> str:
        """A request, with its answer."""
        in_parts = self._layout[1]
        return self._render([_turn("user", REQUEST, in_parts), _turn("assistant", ANSWER, in_parts)])

    @cached_property
    def _layout(self) -> tuple[bool, bool]:
        """Whether the template takes a system turn, and whether it needs a turn's text in a list of parts."""
        problem = "it leaves out the text that it is given"
        for layout in ((True, False), (False, False), (True, True), (False, True)):
            try:
                text = self._render(_turns(INSTRUCTION, REQUEST, *layout), add_generation_prompt=True)
            except (jinja2.TemplateError, TypeError) as error:
                problem = str(error)
                continue
            if INSTRUCTION in text and REQUEST in text:
                return layout
        raise InputError(f"The chat template of '{self._name}' cannot be used: {problem}. Use another model.")

    @cached_property
    def _lead_ins(self) -> dict[bool, str]:
        """What a finished turn has before its answer, beyond the opening: a channel, or an empty thought."""
        turns, found = _turns(INSTRUCTION, REQUEST, *self._layout), {}
        answered = [*turns, _turn("assistant", ANSWER, self._layout[1])]
        for thinks in (False, True):
            opening = self._opening(turns, thinks)
            before, answer, _ = self._render(answered, **_thinking(thinks)).partition(ANSWER)
            found[thinks] = before[len(opening) :] if answer and before.startswith(opening) else ""
        return found

    def _opening(self, turns: list[dict[str, Any]], thinks: bool) -> str:
        return self._render(turns, add_generation_prompt=True, **_thinking(thinks))

    def _render(self, turns: list[dict[str, Any]], **options: Any) -> str:
        template = self._tokenizer.get_chat_template()
        if "strftime_now" in template:
            template, options = FIXED_CLOCK + "\n" + template, options | {"date_codes": DATE_CODES}
        return str(
            self._tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False, **options)
        )


def stray_template(name: str, tokenizer: Any) -> str | None:
    """For a tokenizer that has none. A model that also sees images may keep its own with their processor."""
    if not TUNED_NAME.search(Path(name).name):
        return None
    if path := cached_file(name, "chat_template.json", _raise_exceptions_for_missing_entries=False):
        return str(json.loads(Path(path).read_bytes())["chat_template"])
    if {"[INST]", "[SYSTEM_PROMPT]"} <= tokenizer.get_added_vocab().keys():
        return TEKKEN
    log.warning("'%s' has no chat template, so it is prompted as a base model.", name)
    return None


def _thinking(thinks: bool) -> dict[str, bool]:
    return {"enable_thinking": thinks, "thinking": thinks}


def _turns(instruction: str, request: str, has_system: bool, in_parts: bool) -> list[dict[str, Any]]:
    if has_system:
        return [_turn("system", instruction, in_parts), _turn("user", request, in_parts)]
    return [_turn("user", f"{instruction}\n\n{request}", in_parts)]


def _turn(role: str, text: str, in_parts: bool) -> dict[str, Any]:
    return {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text}
