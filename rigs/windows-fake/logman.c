/* The one command of Windows' logman.exe that pmcount uses: `logman stop NAME -ets`. */
#include <windows.h>

#include <evntrace.h>

int wmain(int count, WCHAR **arguments) {
    EVENT_TRACE_PROPERTIES properties = {.Wnode.BufferSize = sizeof properties};
    if (count != 4 || wcscmp(arguments[1], L"stop") || wcscmp(arguments[3], L"-ets")) return ERROR_INVALID_PARAMETER;
    return ControlTraceW(0, arguments[2], &properties, EVENT_TRACE_CONTROL_STOP);
}
