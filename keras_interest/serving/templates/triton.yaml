# Serves the ONNX models in this folder with Triton: REST on port 8000, and gRPC on 8001.
# Start one service, as in `docker compose up cpu` or `docker compose up gpu`.
# Triton has no authentication, so the ports are published on loopback only.
# The variable TRITON_TAG chooses another image.

x-server: &server
  image: nvcr.io/nvidia/tritonserver:${TRITON_TAG:-25.06-py3}
  ports:
    - "127.0.0.1:8000:8000"
    - "127.0.0.1:8001:8001"
  volumes:
    - .:/models:ro
  restart: unless-stopped
  command:
    - tritonserver
    - --model-repository=/models
    # Without these two, the server would never load a new version.
    - --model-control-mode=poll
    - --repository-poll-secs=5
    # A model without a config would be batched, and one bad request would fail its neighbours.
    - --backend-config=onnxruntime,default-max-batch-size=0
    # One model that fails to load doesn't keep the others from starting.
    - --exit-on-error=false
    - --allow-metrics=false

services:
  cpu:
    <<: *server
    profiles: [cpu]
  gpu:
    <<: *server
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
