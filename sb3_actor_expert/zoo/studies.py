"""Storage for a search that outlives its workers: the trial of one that was killed is failed, and run again."""

import os
import time
import warnings
from typing import Any

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage, RetryHeartbeatStaleTrialCallback
from optuna.storages._heartbeat import BaseHeartbeat
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock
from optuna.trial import TrialState

#: A worker gives a sign of life this often, in seconds, and counts as dead after this long without one
HEARTBEAT_INTERVAL, GRACE_PERIOD = 15, 60
#: A trial that kills every worker, as by its memory, is given up
MAX_RETRIES = 2
#: Writing to a journal takes a moment, so a lock that is this many seconds old is a dead worker's
LOCK_GRACE_PERIOD = 10


class JournalWithHeartbeat(JournalStorage, BaseHeartbeat):
    """Optuna has heartbeats only for databases."""

    def __init__(self, path: str):
        # The lock is a link to the journal. With a relative path it dangles, and Optuna never sees that it is stale.
        path = os.path.abspath(path)
        super().__init__(JournalFileBackend(path, JournalFileSymlinkLock(path, LOCK_GRACE_PERIOD)))

    def record_heartbeat(self, trial_id: int) -> None:
        self.set_trial_system_attr(trial_id, "heartbeat", time.time())

    def _get_stale_trial_ids(self, study_id: int) -> list[int]:
        def last_seen(trial: Any) -> float:
            return max(trial.system_attrs.get("heartbeat", 0), trial.datetime_start.timestamp())

        running = self.get_all_trials(study_id, deepcopy=False, states=[TrialState.RUNNING])
        return [trial._trial_id for trial in running if time.time() - last_seen(trial) > GRACE_PERIOD]

    def get_heartbeat_interval(self) -> int:
        return HEARTBEAT_INTERVAL

    def get_heartbeat_stale_trial_callback(self) -> RetryHeartbeatStaleTrialCallback:
        return RetryHeartbeatStaleTrialCallback(MAX_RETRIES)


def open_storage(location: str) -> BaseStorage:
    """:param location: As for the zoo's ``--storage``: a journal that ends in ``.log``, or a database's URL"""
    if location.endswith(".log"):
        return JournalWithHeartbeat(location)
    return RDBStorage(
        location,
        heartbeat_interval=HEARTBEAT_INTERVAL,
        grace_period=GRACE_PERIOD,
        heartbeat_stale_trial_callback=RetryHeartbeatStaleTrialCallback(MAX_RETRIES),
    )


def create_study(location: str, **kwargs: Any) -> optuna.Study:
    """``optuna.create_study``, with the storage of :func:`open_storage` in place of any other."""
    warnings.filterwarnings("ignore", ".*(heartbeat|stale).*", optuna.exceptions.ExperimentalWarning)
    kwargs["storage"] = open_storage(location)
    study = optuna.study.create_study(**kwargs)
    optuna.storages.fail_stale_trials(study)  # Before the zoo counts the running ones towards --max-total-trials
    return study
