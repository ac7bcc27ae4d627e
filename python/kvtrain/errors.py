"""Failures of the cluster. Wrong arguments raise `ValueError`, `TypeError` or `KeyError`."""


class Error(RuntimeError):
    """The cluster could not do what was asked."""


class JobError(Error):
    """The job has failed: a process was lost, interrupted or aborted."""


class StalledError(JobError, TimeoutError):
    """A wait made no progress for the timeout. The message says who was awaited."""


class ClosedError(Error):
    """The store was closed, or belongs to the process from which this one was forked."""


class ServerMemoryError(Error, MemoryError):
    """A server has reached `--server-memory`. Its values live on, and the store stays usable."""


class CheckpointError(Error):
    """A checkpoint could not be written, or is damaged. The store stays usable."""


class SaveAbortedError(CheckpointError):
    """A worker was lost during a save or a load, which the others may try again."""
