"""A cluster's roles, ports and bounds. The commands read them without loading the settings."""

from typing import Literal, get_args

Service = Literal["coordinator", "retrieval", "action", "discriminator", "predictor", "persona", "game"]
SERVICES: tuple[Service, ...] = get_args(Service)
ROLES = (*SERVICES, "learner", "worker")
FIRST_PORT = 7450
METRICS_OFFSET = 10
MOST_STALENESS = 64
MOST_ANSWER_TOKENS, MOST_ATTEMPTS = 4096, 1000  # in an interview
