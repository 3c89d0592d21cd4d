from dataclasses import replace

import numpy as np
import pytest
import torch

from grail.core import weights
from grail.core.randomness import sample
from grail.logs.reading import load
from grail.training.gail import Experience, discriminator_loss, group_advantages, policy_loss
from grail.training.settings import Training
from tests.worlds import shop

CHOICES = load(shop(people=2, steps=3, decline=-2)).choices()
DRAWS = np.random.default_rng(0)
LOGITS, REWARDS = DRAWS.normal(size=(2, 6, 4))
CHANCES = weights.probabilities(torch.tensor(LOGITS), CHOICES.allowed)
EXACT = Experience(CHOICES, CHANCES, REWARDS)


def gradient(experience, advantages, logits=LOGITS, kl=0.0, **settings):
    logits = torch.tensor(logits, requires_grad=True)
    policy_loss(logits, replace(experience, advantages=advantages), Training(**settings), kl).sum().backward()
    return logits.grad.numpy()


def test_the_exact_gradient_is_the_mean_of_sampled_gradients():
    advantages, count = group_advantages(REWARDS, CHANCES), 200_000
    drawn = sample(CHANCES.repeat(count, axis=0), DRAWS.random(6 * count)).reshape(6, count)
    logits = torch.tensor(LOGITS, requires_grad=True)
    # REINFORCE, written without the library's loss.
    logs = logits.log_softmax(dim=1).gather(1, torch.tensor(drawn))
    (-logs * torch.tensor(np.take_along_axis(advantages, drawn, axis=1))).mean(dim=1).sum().backward()
    exact = gradient(EXACT, advantages)
    assert np.abs(exact).max() > 0.1
    np.testing.assert_allclose(exact, logits.grad.numpy(), atol=0.005)


def test_that_holds_after_the_policy_has_moved_and_the_ratio_is_clipped():
    advantages, moved = (
        group_advantages(REWARDS, CHANCES),
        LOGITS + np.random.default_rng(1).normal(size=(6, 4)),
    )
    # Over its chance, one option's term of the sum is the loss of a sample that drew it.
    each = [gradient(EXACT, advantages * np.eye(4)[option] / CHANCES, moved) for option in range(4)]
    exact = gradient(EXACT, advantages, moved)
    np.testing.assert_allclose(exact, np.einsum("bo,obm->bm", CHANCES, np.array(each)), atol=1e-9)
    assert not np.allclose(exact, gradient(EXACT, advantages, moved, clip=100))


def test_the_other_terms_pull_towards_the_reference_uniform_and_the_real_choice():
    nothing, even = np.zeros((6, 4)), np.full((6, 4), 0.25)
    np.testing.assert_allclose(
        gradient(EXACT, nothing, cross_entropy=1), CHANCES - CHOICES.one_hot, atol=1e-6
    )
    np.testing.assert_allclose(gradient(replace(EXACT, reference=CHANCES), nothing, kl=1), 0, atol=1e-6)
    towards_even = gradient(replace(EXACT, reference=even), nothing, kl=1)
    np.testing.assert_allclose(gradient(EXACT, nothing, entropy=1), towards_even, atol=1e-6)
    assert (towards_even[np.arange(6), CHANCES.argmax(axis=1)] > 0).all()


def test_the_best_discriminator_gives_the_log_ratio_of_people_to_policy():
    people, policy = np.array([[0.45, 0.23, 0.17, 0.15]]), np.array([[0.1, 0.2, 0.3, 0.4]])
    logits = torch.tensor(np.log(people / policy), requires_grad=True)
    discriminator_loss(logits, people, policy).backward()
    np.testing.assert_allclose(logits.grad, 0, atol=1e-9)
    assert discriminator_loss(torch.zeros(1, 4), people, people).item() == pytest.approx(2 * np.log(2))
