"""Causal estimates: randomised trials, and off-policy estimates from logged slates."""
