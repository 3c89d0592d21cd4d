"""`explain`."""

import logging
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError, Unsupported
from grail.core.lock import locks_out_file
from grail.core.store import Store
from grail.jobs.explaining import explanation_of
from grail.jobs.fitting import describe
from grail.jobs.model import Model, tell_unseen
from grail.logs.audit import audit
from grail.logs.reading import Data, load
from grail.logs.tables import check_free, write_csv
from grail.report.explanation import effects_table, explanation_report
from grail.report.page import versions
from grail.report.results import Provenance

log = logging.getLogger(__name__)


@locks_out_file
def explain(
    model: str | Path | Model,
    data: Data,
    out: str | Path | None = None,
    *,
    price: str | None = None,
    report: str | Path | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """What drives the choices: a row for each AMCE, coefficient, willingness to pay and elasticity.

    `price` is the attribute in which willingness to pay is counted, by default the one that is named as a
    price. `report` is a file for a page with plots. What cannot be given is told to the `grail` logger.
    """
    for path in filter(None, [out, report]):
        check_free(path, overwrite=overwrite)
    if out and report and Path(out).resolve() == Path(report).resolve():
        raise InputError("--out and --report are the same file. Give each its own.")
    model = model if isinstance(model, Model) else Model(model)
    dataset = load(data, attributes=model.attributes)
    if not len(dataset.scored):
        raise InputError(f"{dataset.name} has no recorded slates, so there are no choices to explain.")
    findings = audit(dataset).enforce(override_audit)
    found = explanation_of(model, dataset, price, seed)
    if not found["effects"]:
        raise Unsupported(
            " ".join(["The options have no categorical attribute, so no AMCE.", *found["notes"]])
        )
    tell_unseen(model, dataset)
    for note in found["notes"]:
        log.warning("Note: %s", note)
    if model.manifest["audit"]["overridden"]:
        findings = model.manifest["audit"]
    if findings["overridden"]:
        log.warning("Warning: an audit failed and was overridden. These results cannot be trusted.")
    table = effects_table(found).assign(audit_overridden=findings["overridden"])
    if report:
        about = Provenance(data=describe(dataset), audit=findings, seed=seed, versions=versions())
        Store(Path(report).parent).write_bytes(Path(report).name, explanation_report(found, about).encode())
    if out is not None:
        write_csv(table, out)
    return table
