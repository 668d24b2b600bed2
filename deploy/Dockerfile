# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t streamrec:0.1.0 .
#   docker build -f deploy/Dockerfile --target gpu -t streamrec:0.1.0-gpu .

FROM python:3.14-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends build-essential \
    && pip install --no-cache-dir uv && python -m venv /opt/streamrec
# hnswlib would otherwise use every instruction of the machine that builds it.
# With HNSW_FLAGS=-march=x86-64-v3 training is faster, and needs AVX2.
ARG HNSW_FLAGS=""
ENV HNSWLIB_NO_NATIVE=1 CFLAGS="-O3 ${HNSW_FLAGS}" CXXFLAGS="-O3 ${HNSW_FLAGS}" \
    VIRTUAL_ENV=/opt/streamrec UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_CONSTRAINT=constraints.txt
WORKDIR /source
COPY . .

# The loops are compiled for every level of processor, so that a new pod compiles nothing.
FROM build AS build-cpu
RUN uv pip install --torch-backend cpu '.[avro,s3]' \
    && /opt/streamrec/bin/python -P -m engine.precompile --every-processor

FROM build AS build-gpu
RUN uv pip install '.[avro,s3,tensorrt]' \
    && /opt/streamrec/bin/python -P -m engine.precompile --every-processor

FROM python:3.14-slim AS runtime
RUN useradd --uid 10001 --create-home streamrec && install -d -o streamrec /models
ENV PATH=/opt/streamrec/bin:$PATH STREAMREC_HOME=/tmp/streamrec NUMBA_CACHE_DIR=/tmp/numba
USER 10001
WORKDIR /home/streamrec
EXPOSE 8080
ENTRYPOINT ["streamrec"]
CMD ["worker"]

# CUDA and TensorRT come as Python packages, and the driver from the host.
FROM runtime AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-gpu /opt/streamrec /opt/streamrec

FROM runtime AS cpu
COPY --from=build-cpu /opt/streamrec /opt/streamrec
