"""The layout of a cluster's store."""

from grail.core.errors import Unavailable
from grail.core.store import Store
from grail_services.storage.inputs import Inputs
from grail_services.storage.ledger import Ledger
from grail_services.storage.names import Names

FORMAT_VERSION = 1
MANIFEST = "store.json"


class Storage:
    def __init__(self, location: str) -> None:
        try:
            store = Store(location)
            if not store.exists(MANIFEST):
                store.write_json(MANIFEST, {"format_version": FORMAT_VERSION})
        except Exception as error:  # each file system has errors of its own
            raise Unavailable(
                f"Cannot use the store {location}: {error}. Check that it can be written. A bucket must "
                "exist, and takes its keys and address from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and "
                "AWS_ENDPOINT_URL."
            ) from error
        store.read_manifest(MANIFEST, FORMAT_VERSION)
        self.inputs, self.names, self.ledger = Inputs(store / "inputs"), Names(store / "names"), Ledger(store)
        self.sightings = store / "sightings"  # of the models that language-model servers have had
