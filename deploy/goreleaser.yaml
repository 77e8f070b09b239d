# From the repository's root: goreleaser release --config deploy/goreleaser.yaml --snapshot --clean
version: 2
project_name: scopewire

builds:
  - main: ./cmd/scopewire
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: ["README*", "LICENSE*", "docs/*"]

checksum:
  name_template: checksums.txt

release:
  draft: true
