# Run by rigs/windows, which sets OUT (Wine's system32), BUILD and WINE_ADVAPI.
CC = x86_64-w64-mingw32-gcc
CFLAGS = -O2 -Wall -Wextra -Werror

all: $(OUT)/bcryptprimitives.dll

$(OUT)/bcryptprimitives.dll: prng.c
	$(CC) $(CFLAGS) -shared -o $@ $< -ladvapi32
