/* Writes a session's events as an .etl file, in the layout that real traces have. */
#include "machine.h"

#include <stdio.h>

enum { BUFFER_HEADER = 72, KERNEL_HEADER = 16, CLASSIC_HEADER = 48 };

static size_t encode(const Record *record, UCHAR *out) {
    size_t header = record->hook == CLASSIC ? CLASSIC_HEADER : KERNEL_HEADER + 8 * record->counter_count;
    USHORT size = header + record->length;
    if (record->hook == CLASSIC) {
        EVENT_TRACE_HEADER classic = {
            .Size = size, .HeaderType = 20, .MarkerFlags = 0xC0, .Class.Type = record->opcode, .ThreadId = record->tid,
            .ProcessId = record->pid, .TimeStamp.QuadPart = record->time, .Guid = record->provider,
        };
        memcpy(out, &classic, sizeof classic);
    } else {
        USHORT start[] = {record->version | record->counter_count << 8, 0xC011, size, record->hook};
        memcpy(out, start, 8);
        memcpy(out + 8, &record->time, 8);
        memcpy(out + KERNEL_HEADER, record->counters, 8 * record->counter_count);
    }
    memcpy(out + header, record->payload, record->length);
    return (size + 7) & ~7;
}

static void write_buffer(FILE *file, const Record *record) {
    UCHAR buffer[1024] = {0};
    ULONG size = BUFFER_HEADER + encode(record, buffer + BUFFER_HEADER);
    memcpy(buffer, &size, 4);
    memcpy(buffer + 0x28, &record->cpu, 2);
    memcpy(buffer + 0x30, &size, 4);
    buffer[0x34] = 0x20; /* The CPU has 16 bits. */
    fwrite(buffer, 1, size, file);
}

void write_file(const Session *session) {
    FILE *file = _wfopen(session->file, L"wb");
    if (!file) return;
    TRACE_LOGFILE_HEADER header = {
        .ProviderVersion = 26100, .NumberOfProcessors = CPUS, .PointerSize = 8, .EventsLost = session->events_lost,
        .CpuSpeedInMHz = 3000, .ReservedFlags = session->clock,
    };
    QueryPerformanceFrequency(&header.PerfFreq);
    Record first = {.length = sizeof header};
    memcpy(first.payload, &header, sizeof header);
    write_buffer(file, &first);
    for (uint64_t i = session->written > RING ? session->written - RING : 0; i < session->written; i++)
        write_buffer(file, &session->ring[i % RING]);
    fclose(file);
}
