CFLAGS ?= -O2

round_trip: round_trip.c
	$(CC) $(CFLAGS) $< $(shell pkg-config --cflags --libs qloom) -lm -o $@

round_trip_static: round_trip.c
	$(CC) $(CFLAGS) -static $< $(shell pkg-config --static --cflags --libs qloom) -o $@
