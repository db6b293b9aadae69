# The CPU kernels on processors that this machine is not. Neither target installs anything.

SETS := tests/cpp_ext/instruction_sets
EMULATOR_JOBS ?= $(shell nproc 2>/dev/null || echo 2)
QEMU := qemu-aarch64 -L /usr/aarch64-linux-gnu

# $(call require,PROGRAMS,DEBIAN PACKAGES)
require = @for program in $(1); do command -v $$program >/dev/null || { \
	echo "$@ needs $$program. On Debian or Ubuntu: sudo apt-get install $(2)" >&2; exit 2; }; done

.PHONY: test-arm test-avx512

# The Cortex-A76 has dot products, and the A72 has not.
test-arm:
	$(call require,cmake aarch64-linux-gnu-g++ qemu-aarch64,cmake g++-aarch64-linux-gnu qemu-user)
	cmake -S cpp_ext -B build/arm --toolchain "$(abspath $(SETS)/aarch64.cmake)" -DMIPL_TESTS=ON -DMIPL_TRAINING=ON
	cmake --build build/arm --parallel $(EMULATOR_JOBS)
	$(QEMU) -cpu cortex-a76 build/arm/instruction_sets/check_kernels neon_dot neon portable
	$(QEMU) -cpu cortex-a72 build/arm/instruction_sets/check_kernels neon portable
	QEMU_CPU=cortex-a76 ctest --test-dir build/arm --output-on-failure --no-tests=error -R library
	QEMU_CPU=cortex-a72 ctest --test-dir build/arm --output-on-failure --no-tests=error -R library
	$(PYTHON) $(SETS)/count_instructions.py $(QEMU) -cpu cortex-a76 build/arm/instruction_sets/count_instructions

test-avx512:
	$(call require,cmake bochs,cmake bochs bochs-term bochsbios vgabios)
	cmake -S cpp_ext -B build/avx512 -DMIPL_TESTS=ON -DMIPL_TRAINING=ON -DCMAKE_EXE_LINKER_FLAGS=-static
	cmake --build build/avx512 --parallel $(EMULATOR_JOBS) --target check_kernels
	$(PYTHON) $(SETS)/bochs.py build/avx512/instruction_sets/check_kernels avx512_vnni avx512
