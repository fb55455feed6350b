"""Opens gRPC channels, and asks which server is at the other end."""

from urllib.parse import urlsplit

import grpc

from keras_interest.serving.client.transports import failure

# Lift the limit of 4 MB on replies, and ignore any proxy that the environment names.
OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def channel_to(address: str) -> grpc.Channel:
    """Open a channel, with TLS for `grpcs`."""
    parts = urlsplit(address)
    if parts.scheme == "grpcs":
        return grpc.secure_channel(parts.netloc, grpc.ssl_channel_credentials(), OPTIONS)
    return grpc.insecure_channel(parts.netloc, OPTIONS)


def is_triton(address: str, model: str, timeout: float) -> bool:
    """Return whether the server has Triton's service."""
    try:
        with channel_to(address) as channel:
            channel.unary_unary("/inference.GRPCInferenceService/ServerLive")(b"", timeout=timeout)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return False
        raise failure(
            error.code().name, error.details(), f"{model} at {address}", timeout
        ) from error
    return True
