# An image for every node of a cluster. NEVER BUILT OR RUN: read it before you rely on it.
#
#   docker build --file examples/Dockerfile --tag fairsweep .
#   docker run --gpus all --shm-size 2g --volume /data:/data fairsweep fairsweep check /data/study.yaml
FROM python:3.11-slim-bookworm

# torch.compile needs a compiler, and KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings its own CUDA libraries. The NVIDIA container runtime adds the driver.
COPY . /opt/fairsweep
RUN pip install --no-cache-dir --constraint /opt/fairsweep/constraints.txt /opt/fairsweep
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray

# Without these, Ray reports its usage, and asks cloud metadata services who they are.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
RUN echo 'max_workers: 0' > ray_bootstrap_config.yaml
