PREFIX ?= $(HOME)/.local
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
GOLANGCI_LINT ?= $(shell command -v golangci-lint || echo "$$(go env GOPATH)/bin/golangci-lint")

# The binary is static, and the tests share its build cache.
export CGO_ENABLED ?= 0

PYTHON_FILES = $(shell git ls-files '*.py' 2>/dev/null)
PYTHON_TESTS = $(foreach file,$(PYTHON_FILES),$(if $(filter test_%.py %_test.py conftest.py,$(notdir $(file)))$(findstring /testdata/,/$(file))$(findstring /tests/,/$(file)),$(file)))
PYTHON_SOURCES = $(filter-out $(PYTHON_TESTS),$(PYTHON_FILES))

.PHONY: build run test lint lint-go lint-python bench chaos install dist check-dist

build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/gearbox ./cmd/gearbox

run: build
	bin/gearbox run examples/orders/scenario.yaml

test:
	@# Most tests wait on processes, so more of them than there are cores run at once.
	go test -timeout 45m -parallel 4 ./...

lint: lint-go lint-python

# golangci-lint covers the tests and the formatting too.
lint-go:
	$(GOLANGCI_LINT) run ./...
	go vet ./...
	GOOS=darwin go vet ./...

lint-python:
	$(if $(PYTHON_FILES),ruff check $(PYTHON_FILES))
	$(if $(PYTHON_FILES),ruff format --check $(PYTHON_FILES))
	@# One at a time, since each is a program of its own and two may share a name.
	for file in $(PYTHON_SOURCES); do MYPYPATH=sdk/python mypy --strict --no-error-summary $$file || exit 1; done

bench: build
	go run ./bench $(BENCH)

# 500 generated scenarios, then 1,000 kills. docs/testing.md has the flags for CHAOS.
chaos: build
	go run ./chaos $(CHAOS)

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/gearbox "$(DESTDIR)$(PREFIX)/bin/gearbox"

dist:
	scripts/dist $(VERSION) $(PLATFORMS)

check-dist:
	scripts/check-dist
