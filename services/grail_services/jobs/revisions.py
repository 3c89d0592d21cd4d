"""Which models a cluster's servers have behind their names. A job's terms fix them."""

import numpy as np

from grail.core.errors import GrailError
from grail.core.pretrained import LEAST_LOG_PROBABILITY, Sightings
from grail.core.records import batches
from grail.logs.dataset import load_dataset
from grail.v1.language_pb2 import LanguageModels
from grail_services.client import situation
from grail_services.jobs.order import Connections, Order
from grail_services.storage.ids import DATA

SLATES, SIZE = 3, 3  # of the log's first items, by which a policy is told


def served_revisions(models: LanguageModels, site: Connections) -> list[str]:
    """Of the persona or game service's models."""
    met = Sightings(site.storage.sightings, "personas")
    return [met.recognise(one.listing, list(one.log_probabilities)) for one in models.served]


def policy_revisions(version: str, data_id: str, site: Connections) -> list[str]:
    """A language-model policy is told by its answers, since only its server has the base model."""
    if not site.storage.inputs.model(version).manifest.get("backbone"):
        return []
    items = list(load_dataset(site.storage.inputs.folder(data_id, DATA)).tables.items.index[: SLATES * SIZE])
    if not items:  # which the simulation will refuse
        return []
    people = [situation(slate=items[rows]) for rows in batches(len(items), SIZE)]
    reply = site.client.policy(version, data_id).predict(people)
    chances = np.concatenate([one.options for one in reply.probabilities])
    met = Sightings(site.storage.sightings, [version, data_id])
    return [met.recognise(None, np.log(np.maximum(chances, np.exp(LEAST_LOG_PROBABILITY))))]


def check_unchanged(order: Order, now: list[str]) -> None:
    """Before parts are joined, since a server may have been given another model while the job ran."""
    if now != order.terms.get("served", now):
        order.work.remove("")
        raise GrailError("A server was given another model while this job ran. Submit the job again.")
