"""Errors that a user can act on. Each carries the exit code that the command line gives it."""


class GrailError(Exception):
    """The work failed for a reason other than the user's input."""

    exit_code = 1


class InputError(GrailError, ValueError):
    """A file or an argument cannot be used. The message says where, and what to do."""

    exit_code = 2


class NotFound(InputError):
    """Something that was named is not in the store."""


class Damaged(InputError):
    """A stored file is there, and is not as it was written."""

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message)
        self.place = place


class InUse(InputError):
    """Another command is writing to the same place."""


class Unsupported(InputError):
    """The request is sound, and what was fitted or set up cannot answer it."""


class NoSuchStage(Unsupported):
    """A model was fitted without the stage that was asked for."""


class Unavailable(GrailError):
    """A server cannot answer now. The same request may succeed later."""


class AuditError(GrailError):
    """The audit found something that would make the results meaningless."""

    exit_code = 3
