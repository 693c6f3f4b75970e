# From the root of the repository:  docker build --file deploy/Dockerfile --tag spanward:0.1.0 .

# This Python is built with profile-guided optimisation, which saves the gateway much CPU time.
FROM python:3.14-slim-bookworm AS build
# Spanward's optional parts, such as: --build-arg EXTRAS=names
ARG EXTRAS=""
WORKDIR /src
COPY . .
RUN python -m venv /opt/spanward \
    && /opt/spanward/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.14-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/spanward --shell /usr/sbin/nologin spanward \
    && install -d -o spanward -g spanward -m 0700 /var/lib/spanward
COPY --from=build /opt/spanward /opt/spanward
COPY deploy/policy.yaml /etc/spanward/policy.yaml
ENV PATH=/opt/spanward/bin:$PATH
USER 10001:10001

# The data folder is the default one, .spanward, so that `spanward traces` and the like need no --data in here.
WORKDIR /var/lib/spanward
VOLUME /var/lib/spanward

EXPOSE 4317 4318 4319
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m \
    CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 4319), 3)"]
ENTRYPOINT ["spanward"]
CMD ["serve", "--policy", "/etc/spanward/policy.yaml", "--grpc", "0.0.0.0:4317", "--http", "0.0.0.0:4318", "--admin", "0.0.0.0:4319"]
