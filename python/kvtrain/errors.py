"""Failures of the cluster. Wrong arguments raise `ValueError`, `TypeError` or `KeyError`."""


class Error(RuntimeError):
    """The base class of kvtrain's errors: the job could not do what was asked.

    A wrong argument raises `ValueError`, `TypeError` or `KeyError` instead.
    """


class JobError(Error):
    """The job has failed, because a process was lost, interrupted or aborted."""


class StalledError(JobError, TimeoutError):
    """The job has failed, having made no progress for the timeout. The message names the wait."""


class ClosedError(Error):
    """The store was closed, or belongs to the process from which this one was forked."""


class ServerMemoryError(Error, MemoryError):
    """A server has reached `--server-memory`. It keeps its values, and the store stays usable."""


class CheckpointError(Error):
    """A checkpoint could not be written, or is damaged. The store stays usable."""


class SaveAbortedError(CheckpointError):
    """A worker was lost during a save or a load. The other workers may try the call again."""
