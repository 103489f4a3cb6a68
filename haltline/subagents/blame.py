"""Some failures are not the provider's or a tool's. They are haltline's own bugs, or trouble on this machine."""

from collections.abc import Iterator

from msgspec import structs

from haltline.protocol import limits, redact
from haltline.protocol.errors import is_machine_trouble, trace_of
from haltline.protocol.faults import Fault, fault
from haltline.protocol.messages import Exchange
from haltline.protocol.secrets import Secrets


def causes(error: BaseException) -> Iterator[BaseException]:
    """Libraries wrap each other's errors, and group them. The error comes first, and then all that it wraps."""
    yield error
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from causes(each)
    elif error.__cause__:
        yield from causes(error.__cause__)
    elif error.args and isinstance(error.args[0], BaseException):  # as httpcore wraps them
        yield from causes(error.args[0])


def machine_trouble_in(error: BaseException) -> OSError | None:
    return next((each for each in causes(error) if isinstance(each, OSError) and is_machine_trouble(each)), None)


def machine_fault(trouble: OSError) -> Fault:
    return fault("transport_error", "this_machine", f"this machine ran out of something: {trouble}")


def failed_here(answer: Exchange, error: Exception, secrets: Secrets) -> Exchange:
    """An error in haltline's own code becomes the answer's fault, and what was known of the answer is kept."""
    answer = structs.replace(answer, reply=None, turn=None)
    if trouble := machine_trouble_in(error):
        return structs.replace(answer, fault=machine_fault(trouble))
    try:
        message = redact.line(f"{type(error).__name__}: {error}", secrets)
        trace, _ = redact.sample(trace_of(error), secrets, size=limits.TRACE_CHARS)
    except Exception:  # the bug is in redaction, so no text is safe to keep
        message, trace = type(error).__name__, None
    return structs.replace(answer, fault=fault("internal_error", "exception", message), trace=trace)
