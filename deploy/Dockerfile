# One image for the scheduler, the workers and the client. From the checkout's root:
#   docker build --file deploy/Dockerfile --tag tensortap .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/tensortap \
    && /opt/tensortap/bin/pip install --no-cache-dir --constraint constraints.txt ".[s3]"

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 tensortap
COPY --from=build /opt/tensortap /opt/tensortap
# The installed files are read-only to this user, so compiled kernels are cached elsewhere.
ENV PATH=/opt/tensortap/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /home/tensortap
CMD ["tensortap", "--help"]
