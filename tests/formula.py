"""Small models, written in ONNX's text syntax with two additions.

An operand may be a constant: 3 and [1, -1] are int64, and 0.5 and [0.5] are float32. MAX and MIN stand for the ends of
int64. The outputs are the values whose names start with "y".
"""

import ast
import re

import numpy as np
import onnx
import onnx.parser

_OPERAND = re.compile(r"\[[^\]]*\]|[^,\s]+")
_LINE = re.compile(r"(?P<outputs>[^=]+)=(?P<operator>.+)\((?P<operands>[^()]*)\)")


def _constant(name, text):
    array = np.array(ast.literal_eval(text.replace("MAX", str(2**63 - 1)).replace("MIN", str(-(2**63)))))
    return onnx.numpy_helper.from_array(array.astype(np.float32 if "." in text else np.int64), name)


def formula(inputs, body, opset=21):
    """`inputs` reads like "float[n,3] x, int64 k", and `body` like "t = Neg(x); y = Gather<axis=1>(t, [2, 0])"."""
    constants, lines, outputs = [], [], []

    def name_constant(match):
        if re.match(r'[a-z"]', match[0]):
            return match[0]
        constants.append(_constant(f"constant{len(constants)}", match[0]))
        return constants[-1].name

    for text in filter(None, map(str.strip, re.split(r"[;\n]", body))):
        line = _LINE.fullmatch(text)
        outputs += re.findall(r"\by\w*", line["outputs"])
        lines.append(f"{line['outputs']} = {line['operator']}({_OPERAND.sub(name_constant, line['operands'])})")
    header = f'<ir_version: 10, opset_import: ["": {opset}]> formula ({inputs}) => ({", ".join(outputs)})'
    model = onnx.parser.parse_model(header + "{" + "\n".join(lines) + "}")
    model.graph.initializer.extend(constants)
    return model
