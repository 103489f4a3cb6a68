"""The SmolLM family's published weights are rewritten as the 8-bit GGUF that llama.cpp reads."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def convert(fetch: Callable[[str], Path], target: Path, progress: Callable[[str, int], None]) -> None:
    """The target appears whole or not at all."""
    config = json.loads(fetch("config.json").read_bytes())
    if (config.get("model_type"), config.get("vocab_size")) != ("llama", 49152):
        raise ValueError("the repository has no GGUF file, and only the SmolLM family can be converted")
    draft = target.with_name(f"{target.name}.{os.getpid()}.part")
    writer = gguf.GGUFWriter(draft, "llama")
    tokenizer, chat = (json.loads(fetch(name).read_bytes()) for name in ("tokenizer.json", "tokenizer_config.json"))
    _describe(writer, config, tokenizer, chat)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values, share in _tensors(fetch("model.safetensors")):
        progress("converting the model (once)", int(100 * share))
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp pairs each rotary row with its partner
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            str(names.get_name(name, try_suffixes=[".weight"])), gguf.quantize(values, kind), raw_dtype=kind
        )
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _describe(writer: gguf.GGUFWriter, config: Any, tokenizer: Any, chat: Any) -> None:
    settings: dict[str, Callable[[Any], None]] = {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
    }
    for key, add in settings.items():
        add(config[key])
    tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda pair: pair[1])]
    control = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_chat_template(chat["chat_template"])


def _tensors(file: Path) -> Iterator[tuple[str, Any, float]]:
    """Each tensor comes as float32, with the share of the file that is done. NumPy has no bfloat16 to load them by."""
    with file.open("rb") as stream:
        index = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        index.pop("__metadata__", None)
        start = stream.tell()
        for number, (name, entry) in enumerate(index.items(), 1):
            if entry["dtype"] != "BF16":
                raise ValueError(f"its weights are {entry['dtype']}, and only BF16 can be converted")
            first, last = entry["data_offsets"]
            stream.seek(start + first)
            halves = np.frombuffer(stream.read(last - first), "<u2")
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"]), number / len(index)
