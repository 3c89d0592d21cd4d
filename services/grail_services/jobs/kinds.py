"""Opening a job of any kind."""

import pkgutil

from grail_services.jobs.order import Connections, Order

WORKERS_KINDS = ("simulation", "game", "personas")
KINDS = (*WORKERS_KINDS, "training")


def order_class(kind: str) -> type[Order]:
    """Imported when it is asked for, so that a worker loads none of training's libraries."""
    found: type[Order] = pkgutil.resolve_name(f"grail_services.jobs.{kind}:{kind.title()}Order")
    return found


def open_order(job_id: str, site: Connections) -> Order:
    stored = site.storage.ledger.order(job_id)
    return order_class(stored["kind"])(job_id, stored["terms"], site)
