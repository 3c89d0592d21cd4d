"""The only forms in which a request may name anything. None can hold a path or an address."""

import hashlib
import re

from grail.core.errors import InputError

DIGITS = 20
JOB, MODEL, DATA, FILE = (rf"{kind}-[0-9a-f]{{{DIGITS}}}" for kind in ("job", "model", "data", "file"))
SNAPSHOT = rf"({JOB})\.(\d)\.(\d{{1,9}})"  # of a policy in training: the job, its trainer and the version
NAME = r"(?!job-|model-)[a-z0-9][a-z0-9-]{0,62}"
DEFAULT_NAME = "default"
# Of files. No part starts with a dot, so no name leaves its folder.
STORED_NAME = r"(?a:[\w-][\w.-]{0,99}(/[\w-][\w.-]{0,99}){0,7})"
USERS_NAME = r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*"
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


def trained_model(job_id: str) -> str:
    return job_id.replace("job-", "model-")


def is_version(model: str) -> bool:
    """Whether it names a model or a snapshot, and so never moves on."""
    return bool(re.fullmatch(f"{MODEL}|{SNAPSHOT}", model))


def is_finished(version: str) -> bool:
    """Whether it names a whole model, and not a snapshot."""
    return bool(re.fullmatch(MODEL, version))


def checked(value: str, form: str) -> str:
    if not re.fullmatch(form, value):
        raise InputError(f"'{value[:80]}' is not {MEANINGS[form]}.")
    return value
