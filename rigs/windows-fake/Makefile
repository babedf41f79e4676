# Run by rigs/windows, which sets OUT (Wine's system32), BUILD and WINE_ADVAPI.
CC = x86_64-w64-mingw32-gcc
CFLAGS = -O1 -Wall -Wextra -Werror -D_WIN32_WINNT=0x0A00
FAKE = machine.c control.c consume.c file.c hooks.c pdh.c
FAKED = StartTraceW|ControlTraceW|QueryAllTracesW|TraceSetInformation|TraceEvent|OpenTraceW|ProcessTrace|CloseTrace

# Checkouts share the Wine prefix and their files' times differ, so what is installed goes by content.
STAMP := $(BUILD)/fake-$(shell cat Makefile *.c *.h | cksum | tr ' ' -)

$(STAMP):
	rm -f $(BUILD)/fake-*
	$(CC) $(CFLAGS) -shared -o $(BUILD)/bcryptprimitives.dll mend.c -ladvapi32
	$(CC) $(CFLAGS) -municode -o $(BUILD)/logman.exe logman.c -ladvapi32
# All that is not faked goes to a copy of Wine's own library, without the mark that sends Wine to the original.
	LC_ALL=C sed 's/Wine builtin DLL/Copy of Wine DLL/' $(WINE_ADVAPI) >$(BUILD)/wineadvapi.dll
	(echo EXPORTS; x86_64-w64-mingw32-objdump -p $(WINE_ADVAPI) | sed -n '/Name Pointer\] Table/,/^$$/s/^\t\[.*\] //p' \
		| grep -Evx '$(FAKED)' | sed 's/.*/&=wineadvapi.&/') >$(BUILD)/advapi32.def
	$(CC) $(CFLAGS) -shared -o $(BUILD)/advapi32.dll $(FAKE) $(BUILD)/advapi32.def -lntdll
	mv $(BUILD)/*.dll $(BUILD)/logman.exe $(OUT)
	touch $@
