# The Triton backend, and a real Triton to try it in. docs/triton.md explains them.

TRITON_WHEEL := nvidia-pytriton==0.7.0
TRITON_SERVER := build/triton/server/pytriton/tritonserver/bin/tritonserver

.PHONY: triton triton-server

triton: $(NEEDS_CMAKE)
	$(CMAKE) -S cpp_ext -B build/libmipl -DMIPL_CUDA=$(or $(MIPL_CUDA),OFF) -DCMAKE_INSTALL_LIBDIR=lib
	$(CMAKE) --build build/libmipl --parallel $(EDGE_JOBS) --target triton_mipl
	$(CMAKE) --install build/libmipl --prefix "$(abspath build/triton)" --component triton --strip

triton-server: $(TRITON_SERVER)

# NVIDIA's wheel holds Triton 2.51. It is unpacked and not installed, since its Python part needs NumPy 1.
$(TRITON_SERVER): | $(VENV)/tools.installed
	rm -rf build/triton/server build/triton/wheel
	$(PIP) download -q --no-deps --only-binary :all: --dest build/triton/wheel $(TRITON_WHEEL)
	$(RUN) python -m zipfile -e build/triton/wheel/*.whl build/triton/wheel/unpacked
	chmod +x build/triton/wheel/unpacked/pytriton/tritonserver/bin/tritonserver
	mv build/triton/wheel/unpacked build/triton/server
	rm -r build/triton/wheel

# The wheel is for x86-64 Linux with glibc 2.35 or later. Elsewhere the tests and the benchmark say that it is absent.
GLIBC_MINOR := $(shell getconf GNU_LIBC_VERSION 2>/dev/null | cut -d. -f2)
ifeq ($(shell uname -sm) $(call below,34,$(GLIBC_MINOR)),Linux x86_64 yes)
  test-slow bench: triton-server
endif
