from msgspec import json, structs

from haltline.protocol.messages import Request
from haltline.protocol.secrets import Secrets, map_texts


def masked(request: Request, secrets: Secrets) -> Request:
    """A coding agent's request holds its commands' output. A prompt may hold a credential in a row or a result."""
    if forwarded := request.forwarded:
        if not secrets.may_need_masking(json.encode(forwarded.body)):
            return request
        body = map_texts(forwarded.body, secrets.mask)
        return structs.replace(request, forwarded=structs.replace(forwarded, body=body))
    prompt = request.prompt
    texts = [prompt.system, prompt.shared, prompt.own, *(text for pair in prompt.examples for text in pair)]
    if not any(map(secrets.held_by, texts)):
        return request
    system, shared, own = map(secrets.mask, texts[:3])
    examples = [(secrets.mask(task), secrets.mask(reply)) for task, reply in prompt.examples]
    return structs.replace(
        request, prompt=structs.replace(prompt, system=system, examples=examples, shared=shared, own=own)
    )
