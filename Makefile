# The commands that people type. CMake does the building; ARGS goes to ctest or to the target's script.
BUILD ?= build
# For `make package`: amd64 or arm64. Other tools leave an ARCH in the environment, which does not count.
ARCH =
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?= -DSOFTVERBS_WERROR=OFF

BUILD_TARGET = cmake --build $(BUILD) --parallel $(JOBS) --target
CTEST = cd $(BUILD) && ctest --output-on-failure --no-tests=error
FULL_PREFIX = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
export BUILD

.PHONY: all configure everything demo test lint interop conda soak fuzz bench bench-rxe install uninstall package clean
.PHONY: kit portability debian13
.NOTPARALLEL:

all: configure
	$(BUILD_TARGET) softverbs

configure: setup-build
	@test -e $(BUILD)/CMakeCache.txt || ! command -v ninja >/dev/null || export CMAKE_GENERATOR=Ninja; \
		cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)

setup-%:
	@tools/setup $*

everything: setup-test configure
	$(BUILD_TARGET) all

demo: setup-demo all
	@tools/demo $(BUILD)/bin/softverbs

test: everything
	$(CTEST) -LE 'interop|bench|clang' $(ARGS)

lint: setup-test setup-lint configure
	tools/lint $(ARGS)

interop: setup-guest everything
	$(CTEST) -L interop --verbose $(ARGS)

conda: everything
	tests/stacks/conda $(ARGS)

soak: everything
	$(BUILD)/tests/sim/sim_engine --seeds 10000
	tests/soak/run $(ARGS)

fuzz: setup-clang setup-test setup-build
	tests/fuzz/run $(ARGS)

bench: setup-bench everything
	bench/install-ucx $(BUILD)/ucx
	bench/run --build $(BUILD) $(ARGS)

bench-rxe: setup-bench setup-guest everything
	bench/run --rxe $(ARGS)

kit: configure
	$(BUILD_TARGET) kit

install: kit
	umask 022 && cmake --install $(BUILD) --prefix "$(FULL_PREFIX)"

uninstall: kit
	tools/uninstall "$(FULL_PREFIX)"

# Without micromamba there is no glibc 2.28 to build against.
ifeq ($(ARCH)$(shell command -v micromamba),)
package: kit
	@echo "package: micromamba is not installed, so these packages need this machine's glibc or a newer one" >&2
	tools/package
else
package: setup-build setup-package $(if $(filter arm64,$(ARCH)),setup-arm64)
	tools/portable $(ARCH)
	BUILD=$(BUILD)/portable-$(or $(ARCH),$(shell dpkg --print-architecture)) tools/package $(BUILD)
endif

portability: setup-package setup-arm64 setup-portability everything
	set -e; for check in $(or $(ARGS),old-headers old-glibc arm64 gvisor); do tests/port/$$check; done

debian13: setup-package
	tests/port/debian trixie

clean:
	rm -rf $(BUILD) build-*
