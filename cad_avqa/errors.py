"""The one exception that is not a bug."""


class UserError(Exception):
    """A mistake in the input or settings. The message is one line: the file, the cause and the cure."""
