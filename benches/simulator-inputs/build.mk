# Generates, compiles and packs FILES small sources. Each takes ten processes, with the shell, cc1 and as.
libraries := $(patsubst %,part%.a,$(shell seq $(FILES)))

all: $(libraries)
	cksum $^

part%.a: part%.o
	strip -g $<
	ar rcD $@ $<
	chmod a-x $@

part%.o: part%.c
	gcc -c $< -o $@

part%.c:
	grep -v '^//' $(dir $(MAKEFILE_LIST))heap.c | sed 's/main/main$*/' | expand >$@
