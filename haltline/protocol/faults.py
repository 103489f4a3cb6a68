"""The stop rule says, for each kind of fault, what it takes to go on."""

from typing import Literal, NamedTuple

from msgspec import Struct

Kind = Literal[
    "invalid_json", "invalid_schema", "refused", "blocked", "out_of_scope", "bad_edit", "bad_input", "no_work",
    "verify_failed", "rejected", "low_confidence", "turn_limit", "gateway_error", "tool_error", "interrupted",
    "internal_error", "transport_error", "provider_error", "agent_failed", "ungrounded", "disputed",
]  # fmt: skip
Category = Literal["logical", "critical", "transient"]
Lift = Literal["change", "resend", "resume"]


class Rule(NamedTuple):
    category: Category
    lifted_by: Lift


STOP_RULE: dict[Kind, Rule] = {
    "invalid_json": Rule("logical", "change"),
    "invalid_schema": Rule("logical", "change"),
    "refused": Rule("logical", "change"),
    "blocked": Rule("logical", "change"),
    "out_of_scope": Rule("logical", "change"),
    "bad_edit": Rule("logical", "change"),
    "bad_input": Rule("logical", "change"),
    "no_work": Rule("logical", "change"),
    "verify_failed": Rule("logical", "change"),
    "rejected": Rule("logical", "change"),
    "low_confidence": Rule("logical", "change"),
    "ungrounded": Rule("logical", "change"),
    "disputed": Rule("logical", "change"),
    "turn_limit": Rule("logical", "change"),
    "gateway_error": Rule("critical", "resend"),
    "tool_error": Rule("critical", "resend"),
    "agent_failed": Rule("critical", "resend"),
    "interrupted": Rule("critical", "resend"),
    "internal_error": Rule("critical", "resend"),
    "transport_error": Rule("transient", "resume"),
    "provider_error": Rule("critical", "resume"),
}

# Only a brief with no files and no tools may fall back from these.
STOP_KINDS: frozenset[Kind] = frozenset({"invalid_json", "invalid_schema", "gateway_error"})


class Fault(Struct, frozen=True):
    kind: Kind
    cause: str
    category: Category
    message: str


def fault(kind: Kind, cause: str, message: str) -> Fault:
    return Fault(kind, cause, STOP_RULE[kind].category, message)


def named(failure: Fault) -> str:
    return f"{failure.kind} ({failure.cause})"


def lifted_by(failure: Fault) -> Lift:
    if (failure.kind, failure.cause) == ("provider_error", "too_large"):  # it would be as long the next time
        return "change"
    return STOP_RULE[failure.kind].lifted_by


class Faulted(Exception):
    """This exception carries a Fault out of nested checks, to the function that returns it."""

    def __init__(self, kind: Kind, cause: str, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.fault = fault(kind, cause, message)
        self.offset = offset


def as_exception(failure: Fault) -> Faulted:
    return Faulted(failure.kind, failure.cause, failure.message)
