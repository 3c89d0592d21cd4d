"""Fitting policies: collect, reward, update."""
