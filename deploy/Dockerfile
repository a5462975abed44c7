# Build from the repository's root: docker build -f deploy/Dockerfile -t tailrace .
FROM --platform=$BUILDPLATFORM golang:1.26.8 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOFLAGS=-trimpath GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION

# Alpine brings certificate authorities, and wget for health checks.
FROM alpine:3.22.1
RUN adduser -D -u 10001 -h /var/lib/tailrace tailrace
COPY --from=build /src/bin/tailrace /usr/local/bin/tailrace
USER 10001:10001
# Commands look for tailrace.yaml in the working directory, so none needs -c.
WORKDIR /etc/tailrace
VOLUME /var/lib/tailrace
# Without this, the default data_dir would be beside the config, outside the volume.
ENV TAILRACE_DATA_DIR=/var/lib/tailrace
EXPOSE 8080
ENTRYPOINT ["tailrace"]
CMD ["run"]
