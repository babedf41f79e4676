# Without optimisation, which would solve some of the puzzles by itself.
CFLAGS = -O0 -g -Wall -Wextra
PUZZLES = branch stride work cache tlb faults kernel waiting

all: $(PUZZLES)

%: %.c puzzle.h
	$(CC) $(CFLAGS) -o $@ $<

clean:
	rm -f $(PUZZLES)

.PHONY: all clean
