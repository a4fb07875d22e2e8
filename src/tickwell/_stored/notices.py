"""What is said when a run is lost, dropped or cut off."""

from tickwell._stored import rules
from tickwell._stored.job import Lease
from tickwell._stored.launcher import Launcher
from tickwell._stored.row import RowId
from tickwell._stored.rules import Settled, Terms
from tickwell._stored.view import moment
from tickwell._util.errors import log, quote


def job_label(row_id: RowId) -> str:
    name, key = row_id
    return f"job {quote(name)} with key {quote(key)}" if key else f"job {quote(name)}"


def announce(row_id: RowId, settled: Settled, terms: Terms, launcher: Launcher) -> None:
    """Call it once `settled` is stored, so that just one process in the fleet does."""
    if settled.lapsed is not None:
        launcher.report(RuntimeError(_lapse(row_id, settled, settled.lapsed, terms)), row_id[1])
    if settled.dropped is not None:
        log.warning(
            "%s has dropped its slot for %s, which is too old for its catch_up",
            job_label(row_id),
            moment(settled.dropped),
        )


def _lapse(row_id: RowId, settled: Settled, lease: Lease, terms: Terms) -> str:
    run, owed = lease.run, settled.job and settled.job.owed
    if lease.last:
        sequel = "it is not run again"
    elif not rules.will_rerun(lease, terms):
        sequel = f"it has failed, as reruns={terms.reruns}"
    elif not owed:
        sequel = "it is too old to run again"
    elif owed.slot != run.slot:
        sequel = "a later slot runs in its place"
    else:
        sequel = f"it is run again (rerun {run.reruns + 1} of {terms.reruns})"
    which = "its run" if run.slot is None else f"its run for {moment(run.slot)}"
    return (
        f"{job_label(row_id)} did not finish {which}: the lease of {quote(lease.holder)} lapsed, "
        f"since that process died or lost the store, and {sequel}"
    )


def warn_lost_lease(row_id: RowId, consequence: str) -> None:
    log.warning("%s has lost its lease in this process, so %s", job_label(row_id), consequence)
