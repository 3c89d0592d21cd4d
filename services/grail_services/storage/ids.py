"""The only forms in which a request may name anything. None can hold a path or an address."""

import hashlib
import re

from grail.core.errors import InputError

DIGITS = 20
JOB, MODEL, DATA, FILE = (rf"{kind}-[0-9a-f]{{{DIGITS}}}" for kind in ("job", "model", "data", "file"))
SNAPSHOT = rf"({JOB})\.(\d)\.(\d{{1,9}})"  # of a policy in training: the job, its trainer and the version
NAME = r"(?!job-|model-)[a-z0-9][a-z0-9-]{0,62}"
DEFAULT_NAME = "default"
MEANINGS = {
    JOB: "a job's id, as submit gave it",
    MODEL: "a model's id, as an upload or a training job gave it",
    DATA: "a log's id, as its upload gave it",
    FILE: "a file's id, as its upload gave it",
    NAME: "a name of up to 63 lower-case letters, digits and hyphens that does not start with job- or model-",
}


def make_id(kind: str, content: bytes) -> str:
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:DIGITS]}"


def snapshot_version(job_id: str, trainer: int, version: int) -> str:
    return f"{job_id}.{trainer}.{version}"


def is_finished(version: str) -> bool:
    """A whole model's, and not a snapshot's."""
    return bool(re.fullmatch(MODEL, version))


def checked(value: str, form: str) -> str:
    if not re.fullmatch(form, value):
        raise InputError(f"'{value[:80]}' is not {MEANINGS[form]}.")
    return value
