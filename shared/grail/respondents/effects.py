"""Giving back to conditions the part of their effects that shrinkage took.

Early stopping and penalties suit a prediction for one person, but leave a treatment's effect too small. Where
a model's errors still go with a condition, a slope on the question's scale removes that. Axes: N answers,
K options, C conditions as the data states them.
"""

import numpy as np
from scipy import special

from grail.respondents.inputs import Inputs

CHANCE = 2.0  # the squared z of an error below which it is left alone


def scale_errors(inputs: Inputs, logits: np.ndarray, question: np.ndarray, option: np.ndarray) -> np.ndarray:
    """[2, N] how far up its scale each answer is from what [N, K] logits expect, and their variance."""
    chances, places = special.softmax(logits, axis=1), scale_places(inputs, question)
    expected = (chances * places).sum(axis=1)
    errors = places[np.arange(len(option)), option] - expected
    return np.array([errors, (chances * places**2).sum(axis=1) - expected**2])


def restoring_slopes(
    inputs: Inputs,
    stated: np.ndarray,
    errors: np.ndarray,
    variances: np.ndarray,
    question: np.ndarray,
    repeats: float,
) -> np.ndarray:
    """[Q, C] by one Newton step. Each answer is there `repeats` times."""
    slopes = np.zeros((len(inputs.sizes), stated.shape[1]))
    for asked in np.unique(question):
        rows = question == asked
        gradient = stated[rows].T @ errors[rows] / repeats
        curvature = (stated[rows].T * variances[rows]) @ stated[rows] / repeats
        own = np.maximum(curvature.diagonal(), 1e-9)
        prior = 4 * np.maximum(gradient**2 - CHANCE * own, 0) / (own + 1) ** 2  # the variance of each slope
        slopes[asked] = np.linalg.solve(prior[:, None] * curvature + np.eye(len(own)), prior * gradient)
    return slopes


def scale_places(inputs: Inputs, question: np.ndarray) -> np.ndarray:
    """[N, K] each option's place on its question's scale, and zero on padding."""
    return np.nan_to_num(inputs.padded(inputs.places[None], np.zeros_like(question), question), neginf=0)
