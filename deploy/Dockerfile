# An image with the `callsheet` command and the Python package. From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t callsheet:0.2.0 --build-arg PACKAGES="numpy dask" .
#
# Clients need the same minor version of Python as the image.
ARG PYTHON=3.12

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
COPY . /source
RUN MATURIN_PEP517_ARGS=--locked pip wheel --no-deps --wheel-dir /wheels /source/python

FROM python:${PYTHON}-slim-bookworm
ARG PACKAGES=""
# Process 1 must reap what submitted programs leave behind.
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl ${PACKAGES}
RUN useradd --create-home --uid 1000 callsheet
USER 1000
WORKDIR /home/callsheet
ENTRYPOINT ["tini", "--", "callsheet"]
CMD ["--help"]
