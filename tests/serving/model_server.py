"""Serves a repository on loopback: with TF Serving where it is installed, or else with a double.

The double follows the server's documented rules, under the flags of the repository's Compose file.
Where it batches a version, it pads every request as if a wider one had shared its batch.
"""

import base64
import functools
import json
import re
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import grpc
import numpy as np
import requests
import tensorflow as tf
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    text_format,
)
from ruamel.yaml import YAML
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

Code = grpc.StatusCode
JSON_TYPES = {"string": (str,), "float32": (int, float), "int64": (int,), "int32": (int,)}


@functools.cache
def batching_message():
    """`tensorflow-serving-api` lacks this message, so it is declared as in the server."""
    file = descriptor_pb2.FileDescriptorProto(
        name="batching.proto", syntax="proto3", dependency=["google/protobuf/wrappers.proto"]
    )
    fields = file.message_type.add(name="BatchingParameters").field
    names = ["max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads"]
    for number, name in enumerate(names, 1):
        fields.add(name=name, number=number, type_name=".google.protobuf.Int64Value")
    fields.add(name="pad_variable_length_inputs", number=7, type="TYPE_BOOL")
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(added.message_types_by_name["BatchingParameters"])


def batching_parameters(path):
    return text_format.Parse(path.read_text(), batching_message()())


def model_config(root):
    """The repository's models.config, with its folder in the place of the container's mount."""
    config = text_format.Parse((root / "models.config").read_text("utf-8"), ModelServerConfig())
    for entry in config.model_config_list.config:
        entry.base_path = str(root / entry.base_path.removeprefix("/models/"))
    return config


def flags_of(root, batching):
    """Those of the Compose file's service, with the repository in the place of the mount."""
    services = YAML(typ="safe").load(root / "compose.yaml")["services"]
    command = services["cpu-batching" if batching else "cpu"]["command"]
    return dict(flag.replace("=/models/", f"={root}/").split("=", 1) for flag in command)


class Refusal(Exception):
    pass


class Models(prediction_service_pb2_grpc.PredictionServiceServicer):
    def __init__(self, root, batching):
        self.root, self.loaded, self.flags = root, {}, flags_of(root, batching)

    def batching_of(self, version):
        if "--enable_batching" not in self.flags:
            return None
        if "--enable_per_model_batching_parameters" not in self.flags:
            return batching_parameters(Path(self.flags["--batching_parameters_file"]))
        own = Path(version, "batching_params.pbtxt")
        return batching_parameters(own) if own.exists() else None

    def load(self, name, version):
        entries = {e.name: e for e in model_config(self.root).model_config_list.config}
        folders = {name: entry.base_path for name, entry in entries.items()}
        served = []
        if name in entries:
            numbers = [int(n) for n in tf.io.gfile.listdir(folders[name]) if n.isdigit()]
            served = entries[name].model_version_policy.specific.versions or sorted(numbers)[-1:]
        latest = max(served, default=None) if version is None else version
        if latest not in served:
            raise Refusal(Code.NOT_FOUND, f"Servable not found for request: Latest({name})")
        if (path := f"{folders[name]}/{latest}") not in self.loaded:
            session = tf.compat.v1.Session(graph=tf.Graph())
            with session.graph.as_default():
                graph = tf.compat.v1.saved_model.load(session, ["serve"], path)
            self.loaded[path] = session, graph.signature_def, self.batching_of(path)
        return self.loaded[path]

    def metadata(self, name, version):
        return get_model_metadata_pb2.SignatureDefMap(signature_def=self.load(name, version)[1])

    def predict(self, name, version, signature, inputs, read):
        session, signatures, batching = self.load(name, version)
        if signature not in signatures:
            raise Refusal(
                Code.FAILED_PRECONDITION, f'Serving signature key "{signature}" not found'
            )
        definition = signatures[signature]
        given = set(inputs) & set(definition.inputs) if read is from_json else set(inputs)
        if given != set(definition.inputs):  # REST ignores inputs that the signature lacks.
            raise Refusal(Code.INVALID_ARGUMENT, "input size does not match signature")
        feeds = {
            info.name: self.batched(read(inputs[key], tf.as_dtype(info.dtype)), batching)
            for key, info in definition.inputs.items()
        }
        try:
            return session.run({key: info.name for key, info in definition.outputs.items()}, feeds)
        except tf.errors.InvalidArgumentError as error:
            raise Refusal(Code.INVALID_ARGUMENT, error.message[-1000:]) from error
        except tf.errors.DataLossError as error:
            raise Refusal(Code.DATA_LOSS, error.message[-1000:]) from error

    def batched(self, tensor, batching):
        if batching is None:
            return tensor
        if len(tensor) > (most := batching.max_batch_size.value):
            message = f"Task size {len(tensor)} is larger than maximum input batch size {most}"
            raise Refusal(Code.INVALID_ARGUMENT, message)
        if tensor.ndim == 1:
            return tensor
        assert batching.pad_variable_length_inputs
        if not tensor.size:
            raise Refusal(Code.INVALID_ARGUMENT, "Got empty tensor in batch of non-empty tensors.")
        wider = (len(tensor), tensor.shape[1] + 2, *tensor.shape[2:])
        padded = np.full(wider, tensor.flat[0], tensor.dtype)
        padded[:, : tensor.shape[1]] = tensor
        return padded

    def GetModelMetadata(self, request, context):
        response = get_model_metadata_pb2.GetModelMetadataResponse()
        with aborting(context):
            if request.metadata_field != ["signature_def"]:
                raise Refusal(Code.INVALID_ARGUMENT, "Only signature_def is supported")
            response.metadata["signature_def"].Pack(self.metadata(*named(request.model_spec)))
        return response

    def Predict(self, request, context):
        spec = request.model_spec
        with aborting(context):
            outputs = self.predict(*named(spec), spec.signature_name, request.inputs, from_proto)
        return predict_pb2.PredictResponse(
            outputs={name: tf.make_tensor_proto(values) for name, values in outputs.items()}
        )


def named(spec):
    return spec.name, spec.version.value if spec.HasField("version") else None


@contextmanager
def aborting(context):
    try:
        yield
    except Refusal as refusal:
        context.abort(*refusal.args)


def from_proto(proto, dtype):
    if proto.dtype != dtype.as_datatype_enum:
        raise Refusal(Code.INVALID_ARGUMENT, f"Expects arg to be {dtype.name}")
    return tf.make_ndarray(proto)


def from_json(values, dtype):
    array = np.array(values, object)  # The rows of a ragged list stay lists, and are refused.
    for place, value in np.ndenumerate(array):
        if dtype == tf.string and isinstance(value, dict):
            array[place] = base64.b64decode(value["b64"])
        elif type(value) not in JSON_TYPES[dtype.name]:
            raise Refusal(Code.INVALID_ARGUMENT, f"JSON Value: {value} is not of expected type")
    return array.astype(dtype.as_numpy_dtype)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        def metadata(name, version):
            found = json_format.MessageToDict(
                self.server.models.metadata(name, version), True, True
            )
            return {"metadata": {"signature_def": found}}

        self.answer("/metadata", metadata)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))

        def predict(name, version):
            signature = body.get("signature_name", "serving_default")
            found = self.server.models.predict(name, version, signature, body["inputs"], from_json)
            outputs = {key: values.tolist() for key, values in found.items()}
            return {"outputs": outputs if len(outputs) > 1 else outputs.popitem()[1]}

        self.answer(":predict", predict)

    def answer(self, verb, act):
        match = re.fullmatch(rf"/v1/models/([^/:]+)(?:/versions/(\d+))?{verb}", self.path)
        try:
            if not match:
                raise Refusal(Code.INVALID_ARGUMENT, f"Malformed request: {self.path}")
            status, content = 200, act(unquote(match[1]), match[2] and int(match[2]))
        except Refusal as refusal:
            code, message = refusal.args
            status, content = 404 if code == Code.NOT_FOUND else 400, {"error": message}
        body = json.dumps(content, default=bytes.decode).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def http_server(handler, models=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.models = models
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def double(root, batching):
    models, server = Models(root, batching), grpc.server(ThreadPoolExecutor(4))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(models, server)
    grpc_port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with http_server(Handler, models) as rest_port:
        yield rest_port, grpc_port
    server.stop(0)


@contextmanager
def real_server(root, batching):
    config, sockets = model_config(root), [socket.create_server(("127.0.0.1", 0)) for _ in "ab"]
    (root / ".local.config").write_text(text_format.MessageToString(config), "utf-8")
    rest_port, grpc_port = (s.getsockname()[1] for s in sockets)
    for held in sockets:
        held.close()
    own = {"--port": grpc_port, "--rest_api_port": rest_port}
    own["--model_config_file"] = root / ".local.config"
    flags = [f"{name}={value}" for name, value in (flags_of(root, batching) | own).items()]
    with subprocess.Popen(["tensorflow_model_server", *flags]) as process:
        try:
            while True:  # The server opens its ports once its models are loaded.
                assert process.poll() is None, "The server has stopped."
                try:
                    requests.get(f"http://127.0.0.1:{rest_port}", timeout=5)
                    break
                except requests.ConnectionError:
                    time.sleep(0.2)
            yield rest_port, grpc_port
        finally:
            process.kill()


@contextmanager
def serving(root, batching):
    """Yields the REST and the gRPC address."""
    server = real_server if shutil.which("tensorflow_model_server") else double
    with server(root, batching) as (rest_port, grpc_port):
        yield {"rest": f"http://127.0.0.1:{rest_port}", "grpc": f"grpc://127.0.0.1:{grpc_port}"}
