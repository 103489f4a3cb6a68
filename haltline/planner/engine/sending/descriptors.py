from contextlib import suppress

from haltline.briefs.plan import Plan

_RESERVED = 40  # for the ledger, the event loop, one verify, and the files that are being read or written
_FOR_A_SERVER = 4
_FOR_A_UNIT = 2  # its connection, and one that is idle or closing
_FOR_A_VERIFY = 9


def affordable_concurrency(plan: Plan) -> int:
    """The limit on open files may lower `concurrency`. The soft limit is raised first, as far as it may be."""
    import resource

    verifying = [brief for brief in plan.briefs.values() if brief.keys.verify]
    verifies_overlap = not all(brief.verifies_alone(in_a_copy=brief.wants_a_copy) for brief in verifying)
    each = _FOR_A_UNIT + _FOR_A_VERIFY if verifies_overlap else _FOR_A_UNIT
    fixed = _RESERVED + _FOR_A_SERVER * len(plan.servers)
    needed = fixed + each * plan.keys.concurrency
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return plan.keys.concurrency
    wanted = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        soft = wanted
    return max(1, (soft - fixed) // each)
