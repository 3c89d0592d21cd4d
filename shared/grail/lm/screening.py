"""Free-text replies in an interview, drawn again until a critic accepts them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from grail.core.personas import Critic, Turn, exchange
from grail.core.randomness import derive_seed
from grail.lm.answers import continuation
from grail.lm.interface import LanguageModel, Reply, Sampling

NEXT_TURN = ("\nQuestion", "\nAnswer", "\nQ:")


@dataclass
class Screened:
    text: str | None = None  # None when every attempt was rejected
    rejections: Counter[str] = field(default_factory=Counter)


def draw_replies(
    model: LanguageModel,
    critic: Critic | None,
    asked: Sequence[tuple[str, str]],
    seeds: Sequence[int],
    *,
    max_tokens: int,
    attempts: int,
) -> list[Screened]:
    """A reply to each (transcript, question). Without a critic, the first draw stands."""
    results = [Screened() for _ in asked]
    prompts = [continuation(model, exchange(*pair), "Answer:") for pair in asked]
    for attempt in range(attempts):
        waiting = [index for index, result in enumerate(results) if result.text is None]
        if not waiting:
            break
        replies = model.generate(
            [prompts[index] for index in waiting],
            [derive_seed(seeds[index], attempt) for index in waiting],
            Sampling(max_tokens, stop=NEXT_TURN),
        )
        turns = [Turn(*asked[index], _tidy(reply)) for index, reply in zip(waiting, replies, strict=True)]
        reasons = critic.objections(turns) if critic else [None] * len(turns)
        for index, reply, turn, reason in zip(waiting, replies, turns, reasons, strict=True):
            if reason:
                results[index].rejections["cut_short" if reply.cut_short and not turn.reply else reason] += 1
            else:
                results[index].text = turn.reply
    return results


def _tidy(reply: Reply) -> str:
    """A reply that ran into the token limit keeps its whole sentences."""
    text = reply.text.strip().removeprefix("Answer:").lstrip()  # a chat model may repeat the label
    if not reply.cut_short:
        return text
    sentences = re.match(r"""(?s).*[^\d\s][.!?]["'”’)]?(?=\s|$)|.*\d{2}\.(?=\s)""", text)
    return sentences[0].strip() if sentences else ""
