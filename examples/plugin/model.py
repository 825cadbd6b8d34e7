"""Writes a small model that uses the example's operator: python examples/plugin/model.py frames.onnx"""

import sys

import onnx

MODEL = """<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
crest_factor (float[rows, samples] signal) => (float[rows, frames] crest) {
    rms, peak = com.example.Frames<window = 16, hop = 8>(signal)
    crest = Div(peak, rms)
}"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
