# An engine would check in the four generated files, and need qloom only to change them.
CFLAGS ?= -O2

layer: layer.cpp weights.o cache.o
	$(CXX) $(CXXFLAGS) $^ -o $@

# The best ISA that the CPU runs is chosen at run time. Without --isa, all are included.
weights.c:
	qloom gen ggml.q4_0 --bundle --isa avx2,neon,portable --op quantize,matmul --type f32 \
		--prefix weights -o .

# Plain C, for any CPU.
cache.c:
	qloom gen ggml.q8_0 --bundle --isa portable --op quantize,dequantize --type f32 --prefix cache -o .
