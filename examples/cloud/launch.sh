#!/usr/bin/env bash
# examples/cloud/launch.sh RECIPE BUCKET [options of `sky jobs launch`, such as --num-nodes 2 --gpus A100:8]
set -euo pipefail

recipe=${1:?Name a recipe inside this folder.}
bucket=${2:?Name a bucket for the checkpoints and the results.}
[[ -f $recipe && $recipe != /* && $recipe != ../* ]] || { echo "$recipe must be a file inside this folder, which is what gets uploaded." >&2; exit 2; }
export HF_TOKEN=${HF_TOKEN:-}

exec sky jobs launch "$(dirname "$0")/task.yaml" --env RECIPE="$recipe" --env BUCKET="$bucket" \
  --env OUTPUT="/bucket/$(basename "${recipe%.*}")" --secret HF_TOKEN "${@:3}"
