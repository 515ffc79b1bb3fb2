# From the top of the checkout: docker build --file deploy/Dockerfile --tag planpin .
FROM python:3.11-slim-bookworm AS build
RUN python -m venv /opt/planpin
WORKDIR /source
COPY deploy/requirements.txt .
RUN /opt/planpin/bin/pip install --no-cache-dir --no-deps --require-hashes --requirement requirements.txt
COPY . .
RUN /opt/planpin/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim-bookworm
# `planpin backup` calls pg_dump, which must be no older than the server. This one is version 15.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home planpin \
    && install --directory --owner planpin --mode 0700 /data /backups
COPY --from=build /opt/planpin /opt/planpin
ENV PATH=/opt/planpin/bin:$PATH PLANPIN_HOME=/data
USER planpin
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["planpin"]
CMD ["serve", "--host", "0.0.0.0"]
