"""The vLLM backends: an engine in this process, and a server. Both are sent token ids."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from grail.core.errors import GrailError, InputError
from grail.core.install import require
from grail.core.pretrained import loading, pinned
from grail.lm.compatible import UNTRUNCATED, read_reply
from grail.lm.endpoint import Endpoint, Request
from grail.lm.interface import Reading, Reply, Sampling, TokenModel
from grail.lm.settings import ModelSettings
from grail.lm.usage import metered

MOST_CANDIDATES = 128  # vLLM's limit on logprob_token_ids


class _Vllm(TokenModel):
    def read(self, readings: Sequence[Reading]) -> list[np.ndarray]:
        pieces = [
            (index, replace(reading, candidates=reading.candidates[start : start + MOST_CANDIDATES]))
            for index, reading in enumerate(readings)
            for start in range(0, len(reading.candidates), MOST_CANDIDATES)
        ]
        tables: list[list[Any]] = [[] for _ in readings]
        for (index, _), table in zip(pieces, self._read([piece for _, piece in pieces]), strict=True):
            tables[index].append(table)
        if any(np.max(table) > 0 for parts in tables for table in parts):
            raise InputError(
                "vLLM gave logits, not log probabilities. Leave its logprobs_mode at the default."
            )
        return [np.hstack(parts) for parts in tables]

    @abstractmethod
    def _read(self, readings: Sequence[Reading]) -> list[list[list[float]]]: ...


class VllmServer(_Vllm):
    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        try:
            super().__init__(settings.name, settings.tokenizer, settings.prompt_format)
        except InputError as error:
            raise InputError(
                f"{error}\nIf the server uses a name of its own, set tokenizer in the model's file."
            ) from error
        self._endpoint = endpoint

    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        shared = {"model": self.name, "temperature": sampling.temperature, "max_tokens": sampling.max_tokens}
        shared |= UNTRUNCATED | {"top_k": 0}  # the same to vLLM as -1, and what cached replies are named by
        shared |= {"stop": list(sampling.stop)} if sampling.stop else {}
        requests = [
            Request(
                "/completions",
                shared | {"prompt": tokens, "seed": seed % 2**31},
                (len(tokens), sampling.max_tokens),
                read_reply,
                generates=True,
            )
            for tokens, seed in zip(self.renderer.encode_all(prompts), seeds, strict=True)
        ]
        return self._endpoint.send(requests)

    def _read(self, readings: Sequence[Reading]) -> list[list[list[float]]]:
        return self._endpoint.send([self._request(reading) for reading in readings])

    def _request(self, reading: Reading) -> Request:
        prompts = [[*reading.prompt, *branch] for branch in reading.branches]
        body = {
            "model": self.name,
            "prompt": prompts,
            "max_tokens": 1,
            "temperature": 0,  # the log probabilities are taken before temperature
            "logprobs": 1,
            "logprob_token_ids": reading.candidates,
            "return_tokens_as_token_ids": True,
        }
        most = (sum(map(len, prompts)), len(prompts))
        return Request("/completions", body, most, partial(self._table, reading))

    def _table(self, reading: Reading, reply: Any) -> list[list[float]]:
        choices = {choice["index"]: choice for choice in reply["choices"]}
        rows = [choices[index].get("logprobs") for index in range(len(reading.branches))]
        names = [f"token_id:{token}" for token in reading.candidates]
        if not all(row and row["top_logprobs"][0].keys() >= set(names) for row in rows):
            raise InputError(
                f"The server of '{self.name}' ignores logprob_token_ids, so it cannot score answers. "
                "Use vLLM 0.32 or later, or the backend openai."
            )
        return [[row["top_logprobs"][0][name] for name in names] for row in rows]


class VllmEngine(_Vllm):
    def __init__(self, settings: ModelSettings) -> None:
        require("vllm")
        import vllm

        from grail.lm.devices import missing_build_tool

        super().__init__(settings.name, settings.tokenizer, settings.prompt_format)
        pin = dict.fromkeys(("revision", "tokenizer_revision"), pinned(settings.name))
        arguments = {"dtype": settings.precision, "enable_prefix_caching": True} | pin | settings.engine
        try:
            with loading(settings.name):
                self._engine = vllm.LLM(settings.name, **arguments)
        except RuntimeError as error:  # the engine is a process of its own, which has logged the cause
            remedy = missing_build_tool() or (
                "If memory ran out, set max_model_len, gpu_memory_utilization or tensor_parallel_size under "
                "[engine] in the model's settings."
            )
            raise GrailError(
                f"vLLM could not start '{settings.name}'. Its log above says why. {remedy}"
            ) from error
        self._parameters = vllm.SamplingParams
        self.context_tokens = self._engine.llm_engine.model_config.max_model_len

    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        encoded = self.renderer.encode_all(prompts)
        self.check_length(max(map(len, encoded), default=0) + sampling.max_tokens)
        shared = {"max_tokens": sampling.max_tokens, "temperature": sampling.temperature}
        parameters = [
            self._parameters(**shared, stop=list(sampling.stop), seed=seed % 2**31) for seed in seeds
        ]
        return [
            Reply(output.text, output.finish_reason != "stop") for output in self._run(encoded, parameters)
        ]

    def _read(self, readings: Sequence[Reading]) -> list[list[list[float]]]:
        asked = [(reading, branch) for reading in readings for branch in reading.branches]
        outputs = self._run(
            [[*reading.prompt, *branch] for reading, branch in asked],
            [
                self._parameters(max_tokens=1, temperature=0, logprob_token_ids=reading.candidates)
                for reading, _ in asked
            ],
        )
        rows = (
            [output.logprobs[0][token].logprob for token in reading.candidates]
            for (reading, _), output in zip(asked, outputs, strict=True)
        )
        return [[next(rows) for _ in reading.branches] for reading in readings]

    def _run(self, prompts: Sequence[list[int]], parameters: Sequence[Any]) -> list[Any]:
        inputs = [{"prompt_token_ids": tokens} for tokens in prompts]
        read = sum(map(len, prompts))
        with metered(read + sum(one.max_tokens for one in parameters)) as usage:
            outputs = [one.outputs[0] for one in self._engine.generate(inputs, parameters, use_tqdm=False)]
            usage.tokens = read + sum(len(output.token_ids) for output in outputs)
        return outputs
