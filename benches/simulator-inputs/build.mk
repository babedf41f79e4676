# Generates and compiles FILES small sources. Each takes five processes: sh, sed, gcc, cc1 and as.
objects := $(patsubst %,part%.o,$(shell seq $(FILES)))

all: $(objects)
	cksum $^

part%.o: part%.c
	gcc -O1 -c $< -o $@

part%.c:
	sed 's/main/main$*/' $(dir $(MAKEFILE_LIST))heap.c >$@
