CFLAGS ?= -O2

matmul: matmul.c
	$(CC) $(CFLAGS) -fopenmp $< $(shell pkg-config --cflags --libs qloom-file) -lm -o $@
