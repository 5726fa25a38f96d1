"""The marks by which a file says that a row, a turn or a part of one is not to be learned."""

from jaxplan.core.errors import InputError


class MarkedBadError(InputError):
    """The row is well formed, and its file says not to imitate it. Readers leave it out."""
