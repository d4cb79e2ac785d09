"""Turns a SmolLM2 checkpoint into an 8-bit GGUF file. conda-forge's llama.cpp comes without a converter."""

import argparse
import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (importing it teaches numpy bfloat16, the checkpoint's type)
import numpy as np
from safetensors.numpy import load_file

EIGHT_BIT = gguf.GGMLQuantizationType.Q8_0


def add_shape(writer, config):
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "max_position_embeddings": writer.add_context_length,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add(config[key])


def add_tokenizer(writer, checkpoint):
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)


def with_rotary_pairs_adjacent(matrix, head_size):
    """The checkpoint rotates each row of a head with the one half a head on; llama.cpp, with the next."""
    half = head_size // 2
    order = [
        head + row + offset
        for head in range(0, len(matrix), head_size)
        for row in range(half)
        for offset in (0, half)
    ]
    return matrix[order]


def add_weights(writer, checkpoint, config):
    head_size = config["hidden_size"] // config["num_attention_heads"]
    renamer = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, stored in load_file(checkpoint / "model.safetensors").items():
        name = renamer.get_name(source_name, try_suffixes=[".weight"])
        weights = stored.astype(np.float32)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            weights = with_rotary_pairs_adjacent(weights, head_size)
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quantize(weights, EIGHT_BIT), raw_dtype=EIGHT_BIT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    config = json.loads((arguments.checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(arguments.output, arch="llama")
    add_shape(writer, config)
    add_tokenizer(writer, arguments.checkpoint)
    add_weights(writer, arguments.checkpoint, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
