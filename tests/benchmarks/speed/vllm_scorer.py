"""Run by vLLM's own Python. Scores each line's prompts, and says how long that took."""

import json
import os
import sys
import time


def main(model, precision):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to standard output
    import vllm

    engine = vllm.LLM(model, dtype=precision, enable_prefix_caching=True, max_model_len=2048, block_size=32)
    for line in sys.stdin:
        prompts, labels = json.loads(line)
        start = time.perf_counter()
        results = engine.generate(
            [{"prompt_token_ids": tokens} for tokens in prompts],
            [vllm.SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=own) for own in labels],
            use_tqdm=False,
        )
        seconds = time.perf_counter() - start
        logs = [
            [result.outputs[0].logprobs[0][token].logprob for token in own]
            for result, own in zip(results, labels, strict=True)
        ]
        cached = sum(result.num_cached_tokens for result in results)
        print(json.dumps([logs, seconds, cached, vllm.__version__]), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
