# The coordinator. See "In a container" in docs/setup.md.
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml hatch_version.py constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/hostler \
    && /opt/hostler/bin/pip install --no-cache-dir --constraint constraints.txt ".[aws]"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/hostler hostler \
    && install --directory --owner hostler --group hostler --mode 700 /var/lib/hostler
COPY --from=build /opt/hostler /opt/hostler
ENV PATH=/opt/hostler/bin:$PATH \
    HOSTLER_CONFIG=/etc/hostler/hostler.toml \
    HOSTLER_LOG_FORMAT=json
USER 10001:10001
WORKDIR /var/lib/hostler
VOLUME /var/lib/hostler
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=20s CMD ["hostler", "health"]
ENTRYPOINT ["hostler"]
CMD ["serve"]
