"""Training the sampled think-then-answer policy with TRL."""
