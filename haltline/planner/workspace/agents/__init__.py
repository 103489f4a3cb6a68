"""Where a coding agent runs: a copy of the workspace that lasts for its whole attempt, and a sandbox around it.

`copy.py` makes the copy, `changes.py` reads what the agent did to it, `confinement.py` and `environment.py` decide what
the agent is given, and `running.py` starts it through `starter.py`.
"""

from haltline.planner.workspace.agents.confinement import why_no_agent_sandbox

__all__ = ["why_no_agent_sandbox"]
