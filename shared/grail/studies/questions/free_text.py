"""A reply in the person's own words. Later questions see it, and it has no summary."""

import json

from grail.studies.questions import QUESTION_TYPES, Cells, Decision, Fill, Prompt, Question


@QUESTION_TYPES.register("free_text")
class FreeText(Question):
    marks = ("free_text",)
    free_text: bool = False

    def prompt(self, text: str, fill: Fill, backwards: bool) -> Prompt:
        return Prompt(fill(text))

    def read(self, decision: Decision) -> Cells:
        return {"reply": decision.reply, "rejections": json.dumps(decision.rejections)}
