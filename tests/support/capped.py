"""Processes that the system kills if they take too much memory or processor time."""

import resource

from haltline.protocol.limits import MB


def capped():
    """A refusal must come within this much memory and processor time, whatever the input's size."""
    resource.setrlimit(resource.RLIMIT_DATA, (900 * MB, 900 * MB))
    resource.setrlimit(resource.RLIMIT_CPU, (40, 40))


def under_a_cap(project, command, code):
    child = project.start(command, preexec_fn=capped)
    said = child.communicate(timeout=120)[0]
    assert child.returncode == code, said
    return said
