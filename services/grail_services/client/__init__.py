"""A cluster from Python. Its stages satisfy the library's protocols, so they go wherever local ones do."""

from grail.core.install import require

require("cluster")

from grail_services.client.stages import Client  # noqa: E402
from grail_services.settings import Cluster  # noqa: E402
from grail_services.wire.answers import answer_situation  # noqa: E402
from grail_services.wire.situations import situation  # noqa: E402

__all__ = ["Client", "Cluster", "answer_situation", "situation"]
