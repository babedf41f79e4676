/* Two of Windows' performance counters, which Wine lacks: every CPU runs at 125% of nominal in a NUMA node of its
 * own, and the package uses 36 J between collections. */
#include "machine.h"

#include <pdhmsg.h>
#include <stdio.h>

enum { PERFORMANCE = 1, ENERGY, NAME_ROOM = 32 };

static LONGLONG collections_of[2];

PDH_STATUS WINAPI add_counter(PDH_HQUERY query, const WCHAR *path, DWORD_PTR context, PDH_HCOUNTER *counter) {
    (void)query, (void)context;
    *counter = !wcscmp(path, L"\\Processor Information(*)\\% Processor Performance") ? (PDH_HCOUNTER)PERFORMANCE
               : !wcscmp(path, L"\\Energy Meter(*)\\Energy")                         ? (PDH_HCOUNTER)ENERGY
                                                                                     : NULL;
    return *counter ? 0 : PDH_CSTATUS_NO_COUNTER;
}

PDH_STATUS WINAPI collect(PDH_HQUERY query) { return !query ? PDH_INVALID_HANDLE : option("no-data") ? PDH_NO_DATA : 0; }

PDH_STATUS WINAPI raw_counters(PDH_HCOUNTER counter, DWORD *size, DWORD *count, PDH_RAW_COUNTER_ITEM_W *items) {
    static const WCHAR *meters[] = {L"_Total", L"RAPL_Package0_PKG", L"RAPL_Package0_PP0", L"RAPL_Package0_DRAM"};
    BOOL is_energy = counter == (PDH_HCOUNTER)ENERGY;
    DWORD room = *size;
    *count = is_energy ? ARRAYSIZE(meters) : 2 * GetActiveProcessorCount(0);
    *size = *count * (sizeof *items + 2 * NAME_ROOM);
    if (room < *size) return PDH_MORE_DATA;
    LONGLONG collections = ++collections_of[is_energy];
    for (DWORD i = 0; i < *count; i++) {
        WCHAR *name = (WCHAR *)(items + *count) + NAME_ROOM * i;
        LONGLONG energy = i == 3 ? 0 : 10000000000 * collections;
        if (is_energy) wcscpy(name, meters[i]);
        else swprintf(name, NAME_ROOM, i % 2 ? L"%lu,0" : L"%lu,_Total", i / 2);
        items[i] = (PDH_RAW_COUNTER_ITEM_W){name, {.FirstValue = is_energy ? energy : 125 * collections, .SecondValue = collections}};
    }
    return 0;
}

PDH_STATUS WINAPI calculate(PDH_HCOUNTER counter, DWORD format, PDH_RAW_COUNTER *later, PDH_RAW_COUNTER *earlier, PDH_FMT_COUNTERVALUE *value) {
    if (counter != (PDH_HCOUNTER)PERFORMANCE || !(format & PDH_FMT_DOUBLE)) return PDH_INVALID_ARGUMENT;
    if (later->SecondValue <= earlier->SecondValue) return PDH_CALC_NEGATIVE_DENOMINATOR;
    value->doubleValue = (double)(later->FirstValue - earlier->FirstValue) / (later->SecondValue - earlier->SecondValue);
    if (!(format & PDH_FMT_NOCAP100)) value->doubleValue = min(value->doubleValue, 100);
    return 0;
}
