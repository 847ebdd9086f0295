CFLAGS ?= -O2

engine: $(wildcard *.c *.h)
	$(CC) $(CFLAGS) -D_POSIX_C_SOURCE=200809L -pthread *.c $(shell pkg-config --cflags --libs qloom) -lm -o $@
