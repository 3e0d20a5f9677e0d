# The commands that people type. CMake does the building; ARGS goes to ctest or to the target's script.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?= -DSOFTVERBS_WERROR=OFF

BUILD_TARGET = cmake --build $(BUILD) --parallel $(JOBS) --target
CTEST = cd $(BUILD) && ctest --output-on-failure --no-tests=error
export BUILD

.PHONY: all configure everything demo test lint interop conda soak fuzz bench bench-rxe install package clean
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
	$(CTEST) -LE 'interop|bench' $(ARGS)

lint: setup-test setup-lint configure
	tools/lint $(ARGS)

interop: setup-guest everything
	$(CTEST) -L interop --verbose $(ARGS)

conda: everything
	tests/stacks/conda $(ARGS)

soak: everything
	$(BUILD)/tests/sim/sim_engine --seeds 10000
	tests/soak/run $(ARGS)

fuzz: setup-test setup-build
	tests/fuzz/run $(ARGS)

bench: setup-bench everything
	bench/install-ucx $(BUILD)/ucx
	bench/run --build $(BUILD) $(ARGS)

bench-rxe: setup-bench setup-guest everything
	bench/run --rxe $(ARGS)

install: all
	umask 022 && cmake --install $(BUILD) --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: all
	tools/package

clean:
	rm -rf $(BUILD) build-*
