# Serves the models in models.config: REST on port 8501, and gRPC on 8500.
# Start one service, as in `docker compose up cpu` or `docker compose up gpu`.
# TF Serving has no authentication, so the ports are published on loopback only.
# The variables TF_SERVING_TAG and TF_SERVING_GPU_TAG choose other images.

x-server: &server
  image: tensorflow/serving:${TF_SERVING_TAG:-2.20.0}
  ports:
    - "127.0.0.1:8500:8500"
    - "127.0.0.1:8501:8501"
  volumes:
    - .:/models:ro
  restart: unless-stopped
  environment:
    # Keeps freed memory in a pool, which can nearly halve a request's time on a CPU.
    TF_CPU_ALLOCATOR_USE_BFC: "true"
    TF_CPU_BFC_MEM_LIMIT_IN_MB: "16777216"
  command:
    - --model_config_file=/models/models.config
    - --model_config_file_poll_wait_seconds=10
    - --rest_api_timeout_in_ms=600000

x-gpu: &gpu
  image: tensorflow/serving:${TF_SERVING_GPU_TAG:-2.20.0-gpu}
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

# Batches only the versions that were exported with --batching.
x-batching: &batching
  command:
    - --model_config_file=/models/models.config
    - --model_config_file_poll_wait_seconds=10
    - --rest_api_timeout_in_ms=600000
    - --enable_batching=true
    - --enable_per_model_batching_parameters=true
    - --batching_parameters_file=/models/batching.config

services:
  cpu:
    <<: *server
    profiles: [cpu]
  gpu:
    <<: [*gpu, *server]
    profiles: [gpu]
  cpu-batching:
    <<: [*batching, *server]
    profiles: [cpu-batching]
  gpu-batching:
    <<: [*batching, *gpu, *server]
    profiles: [gpu-batching]
