# PostgreSQL, and Java for the test broker's jars. It shares the agent's base, so the tests need no other image.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends postgresql default-jre-headless \
    && apt-get clean \
    && pg_dropcluster 15 main \
    && pg_createcluster --encoding UTF8 --pgoption "listen_addresses=*" 15 main \
    && echo "host all all samenet scram-sha-256" >>/etc/postgresql/15/main/pg_hba.conf
