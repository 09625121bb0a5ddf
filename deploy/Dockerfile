# From the repository's root: docker build --file deploy/Dockerfile --tag outpost:0.1.0 .

# The full image has the compiler that a dependency without a wheel needs.
FROM python:3.11-bookworm AS build
WORKDIR /src
COPY README.md pyproject.toml requirements.lock ./
COPY outpost outpost
RUN python -m venv /opt/outpost \
    && /opt/outpost/bin/pip install --no-cache-dir --constraint requirements.lock ".[postgres]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home outpost
COPY --from=build /opt/outpost /opt/outpost
ENV PATH=/opt/outpost/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
COPY pyproject.toml ./
COPY schedules schedules
COPY workers workers
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
ENTRYPOINT ["outpost"]
CMD ["--help"]
