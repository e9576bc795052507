# One image for every service. From the repository's root: docker build -f deploy/Dockerfile .

# The full image has a compiler, for platforms where a dependency has no wheel.
FROM python:3.11-bookworm AS build
WORKDIR /source
COPY . .
# `--build-arg EXTRAS=[msk]` adds AWS's signer, for MSK's IAM.
ARG EXTRAS=
RUN python -m venv /app && /app/bin/pip install --no-cache-dir --constraint requirements.lock ".$EXTRAS"
# The built-in embedder's table is made here, so that no container spends a minute on it.
RUN XDG_CACHE_HOME=/app/cache HF_HOME=/tmp/models /app/bin/python -P -c \
    "from stream.embedding.static import StaticEmbedder; StaticEmbedder().embed([''])" \
    && chmod -R a+rX /app/cache

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home surprise && install -d -o surprise /models
COPY --from=build /app /app
ENV PATH=/app/bin:$PATH \
    HF_HOME=/models \
    NUMBA_CACHE_DIR=/models/compiled \
    XDG_CACHE_HOME=/app/cache \
    SURPRISE_METRICS_HOST=0.0.0.0 \
    SURPRISE_METRICS_PORT=9464
USER 10001
WORKDIR /home/surprise
EXPOSE 8000 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client, os, sys; probe = http.client.HTTPConnection('127.0.0.1', os.environ['SURPRISE_METRICS_PORT']); probe.request('GET', '/readyz'); sys.exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["surprise-stream"]
CMD ["worker"]
