# One image for GPU and CPU nodes: PyTorch's wheels bring CUDA. From the checkout's root:
#   docker build -f cluster/Dockerfile -t distrl .
FROM python:3.14-slim-bookworm

# torch.compile needs a compiler, and KubeRay's health probes need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /opt/checkout/
COPY distrl /opt/checkout/distrl
COPY configs /opt/checkout/configs
RUN pip install --no-cache-dir -c /opt/checkout/constraints.txt '/opt/checkout[cluster,s3,gcs]'

RUN useradd --create-home --uid 1000 distrl
USER 1000
WORKDIR /home/distrl
# Without this file, a Ray head asks the cloud metadata addresses where it is.
RUN echo '{}' > ray_bootstrap_config.yaml

# `ray job stop` waits 3 s by default, and distrl needs up to 15 s to save.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=20
# Where GKE mounts the NVIDIA driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

CMD ["distrl", "--help"]
