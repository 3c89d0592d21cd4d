"""Names that point at a model and its data set, and what each has pointed at before."""

import re
import threading
import time
from dataclasses import asdict, dataclass

from grail.core.errors import Damaged, InputError, NotFound
from grail.core.store import Store
from grail.v1.coordinator_pb2 import Deployment as Entry
from grail.v1.events_pb2 import PolicyAnnouncement
from grail_services.bus.producer import Producer
from grail_services.bus.topics import POLICIES
from grail_services.storage.damage import FORMAT_VERSION, DamagedFiles, read_record, write_record
from grail_services.storage.ids import DATA, DEFAULT_NAME, JOB, NAME, checked, is_version


@dataclass(frozen=True)
class Deployment:
    version: str  # a model's id, or a snapshot of a policy in training
    data_id: str

    @classmethod
    def of(cls, entry: Entry) -> "Deployment":
        return cls(entry.model_version, entry.data_id)

    @property
    def is_sound(self) -> bool:
        return is_version(self.version) and bool(re.fullmatch(DATA, self.data_id))


class Deployments:
    """A name's own file says what it means. Its history is a file for each entry, beside that."""

    def __init__(self, store: Store) -> None:
        self._names, self._history = store / "names", store / "history"
        self._changing = threading.Lock()
        self.damaged = DamagedFiles()

    def resolve(self, model: str, data_id: str = "") -> Deployment:
        """`model` is a name, a training job's id or a version. `data_id` goes before a name's own."""
        if is_version(model):
            if not data_id:
                raise InputError("A model that is named by its version has no log of its own. Give one.")
            return Deployment(model, data_id)
        name = model or DEFAULT_NAME
        if not re.fullmatch(f"{NAME}|{JOB}", name):
            raise InputError(f"'{name[:80]}' is not a deployed name, a training job's id or a model's id.")
        try:
            with self._names.decoding(file := f"{name}.json"):
                stored = self._names.read_manifest(file, FORMAT_VERSION)
                if not (deployment := Deployment(stored["version"], stored["data_id"])).is_sound:
                    raise self._names.damaged(file, "it names no model and data set")
        except NotFound:
            raise NotFound(
                f"No model is deployed as '{name}'. Give a name that 'grail cluster history' lists, or use "
                "'grail cluster deploy'."
            ) from None
        except Damaged as error:
            remedy = "Submit the job again" if re.fullmatch(JOB, name) else "Deploy it again, or roll it back"
            raise Damaged(f"The store's names/{file} is damaged. {remedy}.", error.place) from error
        return Deployment(deployment.version, data_id or deployment.data_id)

    def announce(self, name: str, deployment: Deployment, producer: Producer) -> None:
        """Moves a training job's own name, which has no history."""
        self.point(name, deployment)
        _tell(name, deployment, producer)

    def deploy(
        self, name: str, deployment: Deployment, producer: Producer, by: str, restores: int = 0
    ) -> None:
        with self._changing:
            history = self.history(name)
            current = next((entry for entry in history if entry.is_current), None)
            if current is None or Deployment.of(current) != deployment:
                if current:
                    self._record(current)  # it may have no entry yet
                self.point(name, deployment)
                entry = _next_entry(name, deployment, history, time.time())
                entry.deployed_by, entry.restores = by, restores
                self._record(entry)
                self.damaged.discard(f"names/{name}.json")
        _tell(name, deployment, producer)

    def history(self, name: str) -> list[Entry]:
        """Oldest first. A deployment that has no entry, as in a store of GRAIL 0.1.0, is given the last."""
        files = (self._history / checked(name, NAME)).names()
        numbers = sorted(int(found[1]) for file in files if (found := re.fullmatch(r"(\d{1,9})\.json", file)))
        entries, file = [self._entry(name, number) for number in numbers], f"{name}.json"
        self.damaged.discard(f"names/{file}")
        try:
            deployment = self.resolve(name)
        except NotFound:
            return entries
        except InputError as error:
            self.damaged.note(f"names/{file}", error)
            return [*entries, Entry(name=name, damage=str(error))]
        if not entries or Deployment.of(entries[-1]) != deployment:
            entries.append(_next_entry(name, deployment, entries, self._names.listing()[file].modified))
        entries[-1].is_current = True
        return entries

    def histories(self) -> dict[str, list[Entry]]:
        names = {file.removesuffix(".json") for file in self._names.names() if file.endswith(".json")}
        names |= {file.partition("/")[0] for file in self._history.names()}
        found = {name: self.history(name) for name in sorted(names) if re.fullmatch(NAME, name)}
        self.damaged &= {file_of(entry) for entries in found.values() for entry in entries if entry.damage}
        return found

    def _entry(self, name: str, number: int) -> Entry:
        file = f"{name}/{number}.json"
        try:
            entry = read_record(self._history, file, "deployment", Entry())
            if (entry.name, entry.number) != (name, number) or not Deployment.of(entry).is_sound:
                raise self._history.damaged(file, "it is not this entry")
        except InputError as error:
            self.damaged.note(f"history/{file}", error)
            return Entry(
                name=name, number=number, damage=f"The store's history/{file} is damaged. Delete it."
            )
        entry.is_current = False
        return entry

    def _record(self, entry: Entry) -> None:
        entry.is_current = False
        write_record(self._history, f"{entry.name}/{entry.number}.json", "deployment", entry)

    def point(self, name: str, deployment: Deployment) -> None:
        self._names.write_json(f"{name}.json", {"format_version": FORMAT_VERSION, **asdict(deployment)})


def file_of(entry: Entry) -> str:
    """Where in the store it is."""
    return f"history/{entry.name}/{entry.number}.json" if entry.number else f"names/{entry.name}.json"


def _next_entry(name: str, deployment: Deployment, earlier: list[Entry], seconds: float) -> Entry:
    return Entry(
        name=name,
        number=max((entry.number for entry in earlier), default=0) + 1,
        model_version=deployment.version,
        data_id=deployment.data_id,
        deployed_seconds=seconds,
    )


def _tell(name: str, deployment: Deployment, producer: Producer) -> None:
    producer.send(POLICIES, [(name, PolicyAnnouncement(name=name, model_version=deployment.version))])
