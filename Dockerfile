FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -tags timetzdata -ldflags "-s -w -X main.version=${VERSION}" -o /out/gearbox ./cmd/gearbox \
    && mkdir /out/state

# The image holds nothing but gearbox. For gears that run other programs, copy
# /usr/local/bin/gearbox from it into an image that has them.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/gearbox /usr/local/bin/gearbox
COPY --from=build --chown=65532:65532 /out/state /var/lib/gearbox
USER 65532:65532
ENV PATH=/usr/local/bin GEARBOX_STATE=/var/lib/gearbox/state
WORKDIR /etc/gearbox
VOLUME /var/lib/gearbox
EXPOSE 4195
ENTRYPOINT ["gearbox"]
CMD ["run", "scenario.yaml", "--http", "0.0.0.0:4195"]
