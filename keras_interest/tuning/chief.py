"""Serves a search's trials to its workers, on a port that no other search can share.

KerasTuner's own server leaves gRPC's port reuse on. Two chiefs would then split the workers' calls
between them, without an error.
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import keras_tuner

from keras_interest.errors import InputError


@contextmanager
def own_port() -> Iterator[Any]:
    """Yield a gRPC server, not yet started, that holds the port in KerasTuner's variables."""
    import grpc

    address = f"{os.environ['KERASTUNER_ORACLE_IP']}:{os.environ['KERASTUNER_ORACLE_PORT']}"
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    try:
        server.add_insecure_port(address)
    except RuntimeError as error:
        raise InputError(
            f"{address} is in use, as by another search, or isn't this machine's. Give this "
            "search's chief and workers another KERASTUNER_ORACLE_PORT."
        ) from error
    try:
        yield server
    finally:
        server.stop(grace=1).wait()


def serve(server: Any, oracle: keras_tuner.Oracle) -> None:
    """Answer workers until the search is over, and every worker has been told so."""
    # Importing these at the top could bring in a second version of protobuf's messages.
    from keras_tuner.src import protos
    from keras_tuner.src.distribute import oracle_chief

    servicer = oracle_chief.OracleServicer(oracle)
    protos.get_service_grpc().add_OracleServicer_to_server(servicer, server)
    server.start()
    while not (servicer.stop_triggered and oracle_chief.exit_chief(oracle)):
        time.sleep(0.5)
