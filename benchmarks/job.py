"""What every client is asked for. It imports no SDK, because a child's peak memory starts from its parent's."""

from pydantic import BaseModel, ConfigDict

MODEL, KEY = "bench-model", "dummy-benchmark-key"
TROUBLE = "unanswerable"  # in its mode `marked`, the server gives a malformed reply to a request with this word


class Label(BaseModel):
    model_config = ConfigDict(extra="forbid")
    category: str
    urgent: bool
    reason: str
