#!/usr/bin/env bash
# Puts llama.cpp and a small model into a folder, for tests/real/test_llama.py.
set -euo pipefail

if [[ $# -ne 1 ]]; then
    echo "Usage: $0 FOLDER" >&2
    exit 2
fi
if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH. Install it, since llama.cpp comes from conda-forge." >&2
    exit 1
fi

mkdir -p -- "$1"
folder=$(cd -- "$1" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [[ ! -x $folder/server/bin/llama-server ]]; then
    micromamba create --yes --quiet --prefix "$folder/server" --override-channels -c conda-forge llama.cpp=9222
fi

if [[ ! -f $folder/model.gguf ]]; then
    python3 -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install --quiet gguf==0.19.0 huggingface_hub ml_dtypes safetensors
    "$scratch/venv/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$scratch/checkpoint" \
        config.json model.safetensors tokenizer.json tokenizer_config.json
    "$scratch/venv/bin/python" "$(dirname -- "$0")/convert.py" "$scratch/checkpoint" "$scratch/model.gguf"
    mv "$scratch/model.gguf" "$folder/model.gguf"
fi

printf 'Ready. Run: WARMCRON_TEST_LLAMA=%q python -m pytest tests/real/test_llama.py\n' "$folder"
