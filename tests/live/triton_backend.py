"""Stands in for Triton's ONNX backend. It runs inside the server, on its Python backend."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

TYPES = {
    "string": "TYPE_STRING",
    "float": "TYPE_FP32",
    "int32": "TYPE_INT32",
    "int64": "TYPE_INT64",
}


class TritonPythonModel:
    def initialize(self, given):
        file = Path(given["model_repository"], given["model_version"], "model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        # NVIDIA's backend, too, refuses a config that differs from the file.
        config = json.loads(given["model_config"])
        own = {"input": self.session.get_inputs(), "output": self.session.get_outputs()}
        for side, tensors in own.items():
            shapes = ([n if isinstance(n, int) else -1 for n in x.shape] for x in tensors)
            found = {x.name: (TYPES[x.type[7:-1]], s) for x, s in zip(tensors, shapes, strict=True)}
            assert found == {x["name"]: (x["data_type"], x["dims"]) for x in config[side]}, found

    def execute(self, requests):
        return list(map(self.reply, requests))

    def reply(self, request):
        inputs = {x.name(): x.as_numpy() for x in request.inputs()}
        decode = np.frompyfunc(bytes.decode, 1, 1)
        inputs = {name: decode(x) if x.dtype == object else x for name, x in inputs.items()}
        try:
            outputs = self.session.run(None, inputs)
        except Exception as error:
            return triton.InferenceResponse(
                error=triton.TritonError(f"onnx runtime error: {error}")
            )
        named = zip(self.session.get_outputs(), outputs, strict=True)
        return triton.InferenceResponse([triton.Tensor(x.name, values) for x, values in named])
