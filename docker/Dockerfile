# The default target compiles Seine. The target `prebuilt` takes the binary at docker/seine instead.
ARG BASE_IMAGE=debian:bookworm-slim
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${BASE_IMAGE} AS runtime
# Init scripts need psql, and the health check pg_isready. Their package is unpacked and not installed,
# since it depends on all of Perl.
RUN set -eu; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates libpq5 libreadline8 zstd; \
    cd /tmp; \
    apt-get download "postgresql-client-$(dpkg-query -W -f '${Version}' libpq5 | cut -d . -f 1)"; \
    dpkg-deb --extract postgresql-client-*.deb client; \
    mv client/usr/lib/postgresql/*/bin/psql client/usr/lib/postgresql/*/bin/pg_isready /usr/local/bin; \
    apt-get clean; \
    rm -r client postgresql-client-*.deb /var/lib/apt/lists/*; \
    useradd --uid 10001 --user-group --home-dir /var/lib/seine seine; \
    install -d -o seine -g seine -m 700 /var/lib/seine /backups; \
    install -d /docker-entrypoint-initdb.d
COPY docker/entrypoint /usr/local/bin/entrypoint
ENV SEINE_DATA=/var/lib/seine/data SEINE_LISTEN=0.0.0.0:5433 \
    PGHOST=127.0.0.1 PGPORT=5433 PGUSER=seine PGDATABASE=seine LANG=C.UTF-8
USER 10001:10001
WORKDIR /var/lib/seine
VOLUME /var/lib/seine
EXPOSE 5433
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m --retries=5 CMD ["pg_isready", "--quiet"]
ENTRYPOINT ["entrypoint"]
CMD ["serve"]

# This comes before the build, since Docker's older builder runs every stage up to its target.
FROM runtime AS prebuilt
COPY docker/seine /usr/local/bin/seine

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --features distributed --bin seine && strip -o /seine target/release/seine && rm -r target

FROM runtime AS compiled
COPY --from=build /seine /usr/local/bin/seine
