#!/usr/bin/env bash
# Usage: bench/torch_and_onnxruntime.sh [RESNET50.onnx]
#
# Checks and times TensorKiln inside PyTorch and ONNX Runtime on a GPU, and carries on past a failure.
bench=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PYTHONUNBUFFERED=1
model=${1:-$work/resnet50.legacy/model.onnx}
[ $# -gt 0 ] || python3 "$bench/run.py" --exports "$work" --exporters legacy --precisions --workloads resnet50 >/dev/null &

status=0
step() {
  echo "==== at $SECONDS s: ${*:2}"
  timeout "$1" python3 -X faulthandler "$bench/$2" "${@:3}" || { echo "FAILED with status $?" && status=1; }
}
step 70 torch_compile.py resnet50 bert_base
wait
step 25 onnxruntime_provider.py "$model" --target cuda --precision fp16 --seconds 2
step 15 onnxruntime_provider.py "$model" --target cpu --seconds 4
exit $status
