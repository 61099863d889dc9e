"""Make a GGUF of a real model from the weights that its authors publish.

`tiny` is small enough for tests, and `small` is good enough to fix a bug. make runs this as
`convert_model.py NAME OUT.gguf`, in an environment of its own.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Precision
from huggingface_hub import hf_hub_download


@dataclass(frozen=True)
class Model:
    repository: str
    architecture: gguf.MODEL_ARCH
    pre_tokenizer: str
    file_type: gguf.LlamaFileType
    matrices: Precision
    embeddings: Precision
    is_sharded: bool = False
    has_template_file: bool = False

    def fetch(self, name: str) -> Path:
        return Path(hf_hub_download(self.repository, name))

    def read_json(self, stem: str) -> dict:
        return json.loads(self.fetch(f"{stem}.json").read_bytes())

    def shards(self) -> list[Path]:
        if not self.is_sharded:
            return [self.fetch("model.safetensors")]
        homes = self.read_json("model.safetensors.index")["weight_map"]
        return [self.fetch(name) for name in sorted(set(homes.values()))]

    def chat_template(self) -> str:
        if self.has_template_file:
            return self.fetch("chat_template.jinja").read_text()
        return self.read_json("tokenizer_config")["chat_template"]


MODELS = {
    "tiny": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        gguf.MODEL_ARCH.LLAMA,
        pre_tokenizer="smollm",
        file_type=gguf.LlamaFileType.MOSTLY_F16,
        matrices=Precision.F16,
        embeddings=Precision.F16,
    ),
    "small": Model(
        "HuggingFaceTB/SmolLM3-3B",
        gguf.MODEL_ARCH.SMOLLM3,
        pre_tokenizer="llama-bpe",
        file_type=gguf.LlamaFileType.MOSTLY_Q4_0,
        matrices=Precision.Q4_0,
        embeddings=Precision.Q8_0,  # They are the output layer too, where an error costs most.
        is_sharded=True,
        has_template_file=True,
    ),
}


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Read bfloat16 safetensors as float32; numpy has no bfloat16 of its own."""
    raw = memoryview(np.memmap(path, mode="r"))  # A shard can be 5 GB.
    data = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(bytes(raw[8:data]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        halves = np.frombuffer(raw, "<u2", (end - start) // 2, data + start)
        yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleave(weights: np.ndarray, heads: int) -> np.ndarray:
    """Put each head's two rotary halves in the order that llama.cpp expects."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, model: Model, config: dict) -> None:
    tokenizer = model.read_json("tokenizer")
    tokens = {n: (text, gguf.TokenType.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        # The server leaves a control token out of a reply, and <tool_call> has to stay in.
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        tokens[token["id"]] = token["content"], kind
    texts, kinds = zip(*(tokens[n] for n in range(config["vocab_size"])), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(model.pre_tokenizer)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(model.chat_template())


def add_weights(writer: gguf.GGUFWriter, model: Model, config: dict) -> None:
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(model.architecture, config["num_hidden_layers"])
    for shard in model.shards():
        for name, weights in read_tensors(shard):
            if (part := name.split(".")[-2]) in heads:
                weights = interleave(weights, heads[part])
            precision = model.matrices if weights.ndim > 1 else Precision.F32
            if part == "embed_tokens":
                precision = model.embeddings
            writer.add_tensor(
                names.get_name(name, try_suffixes=(".weight",)),
                gguf.quantize(weights, precision),
                raw_dtype=precision,
            )


def convert(model: Model, out: Path) -> None:
    config = model.read_json("config")
    writer = gguf.GGUFWriter(out, gguf.MODEL_ARCH_NAMES[model.architecture])
    add_shape(writer, config)
    writer.add_file_type(model.file_type)
    add_tokenizer(writer, model, config)
    add_weights(writer, model, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(MODELS[sys.argv[1]], Path(sys.argv[2]))
