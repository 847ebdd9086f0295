# On Debian: clang-22 lld-22 wasi-libc libclang-rt-22-dev-wasm32. After `make`, the folder is the site.
WASM_CC ?= clang-22 --target=wasm32-wasi -Wno-deprecated
WASM_FLAGS = -std=c11 -Wall -Wextra -Werror -O2 -msimd128 -mexec-model=reactor \
	-Wl,--strip-all,--stack-first,-z,stack-size=262144

# A browser refuses a whole module for one instruction that it lacks, so each ISA has its own.
all: wasm-simd128.wasm wasm-relaxed.wasm

wasm-relaxed.wasm: WASM_FLAGS += -mrelaxed-simd

%.wasm: measure.c schemes.def schemes.catalog
	qloom gen --bundle --catalog schemes.catalog --isa $* --op quantize,dequantize,matmul --type f32 -o $*
	$(WASM_CC) $(WASM_FLAGS) -I$* measure.c $*/kernels.c -o $@

schemes.def: schemes.catalog
	sed -n 's/^\([a-z0-9_]*\) *= *\(.*\)/SCHEME(\1, "\2")/p' $< >$@
