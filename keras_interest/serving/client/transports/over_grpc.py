"""Sends requests through TF Serving's gRPC API."""

from collections.abc import Callable
from typing import Any

import grpc
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from keras_interest.schema.inputs import Fields
from keras_interest.serving.client.transports import Arrays, decoded, failure, inputs_of
from keras_interest.serving.client.transports.channels import channel_to


class Grpc:
    """A transport to one model on a server, over gRPC."""

    def __init__(self, address: str, model: str, version: int | None, timeout: float) -> None:
        self._place, self._timeout = f"{model} at {address}", timeout
        self._spec = {"name": model, "version": None if version is None else {"value": version}}
        self._channel = channel_to(address)
        self._stub = PredictionServiceStub(self._channel)

    def inputs(self) -> dict[str, Fields]:
        message = GetModelMetadataRequest(model_spec=self._spec, metadata_field=["signature_def"])
        found = SignatureDefMap()
        self._send(self._stub.GetModelMetadata, message).metadata["signature_def"].Unpack(found)
        return inputs_of(MessageToDict(found, preserving_proto_field_name=True)["signature_def"])

    def predict(self, signature: str, request: Arrays) -> Arrays:
        message = PredictRequest(
            model_spec=self._spec | {"signature_name": signature},
            inputs={name: tf.make_tensor_proto(values) for name, values in request.items()},
        )
        outputs = self._send(self._stub.Predict, message).outputs
        return {name: decoded(tf.make_ndarray(tensor)) for name, tensor in outputs.items()}

    def close(self) -> None:
        self._channel.close()

    def _send(self, method: Callable[..., Any], message: Any) -> Any:
        try:
            return method(message, timeout=self._timeout)
        except grpc.RpcError as error:
            raise failure(error.code().name, error.details(), self._place, self._timeout) from error
