/* The consumer's functions. Events come only once flushed, one CPU after another, so not in the order of time. */
#include "machine.h"

#include <stdlib.h>

typedef struct {
    EVENT_TRACE_LOGFILEW source;
    Session *session;
    ULONG generation;
    uint64_t position;
    volatile BOOL is_closed;
} Consumer;

EXPORT TRACEHANDLE WINAPI OpenTraceW(EVENT_TRACE_LOGFILEW *source) {
    const ULONG mode = PROCESS_TRACE_MODE_REAL_TIME | PROCESS_TRACE_MODE_EVENT_RECORD | PROCESS_TRACE_MODE_RAW_TIMESTAMP;
    if (source->ProcessTraceMode != mode || !source->LoggerName || source->LogFileName) {
        SetLastError(ERROR_INVALID_PARAMETER);
        return INVALID_PROCESSTRACE_HANDLE;
    }
    Consumer *consumer = calloc(1, sizeof *consumer);
    consumer->source = *source;
    lock();
    for (Session *session = machine->sessions; session < machine->sessions + SESSIONS; session++) {
        if (_wcsicmp(session->name, source->LoggerName)) continue;
        consumer->session = session;
        consumer->generation = session->generation;
        /* What was flushed while there was no consumer is kept for the first. */
        consumer->position = session->has_had_consumer ? session->flushed : 0;
        session->has_had_consumer = TRUE;
    }
    unlock(0);
    return (TRACEHANDLE)consumer;
}

EXPORT ULONG WINAPI CloseTrace(TRACEHANDLE handle) {
    ((Consumer *)handle)->is_closed = TRUE;
    return ERROR_CTX_CLOSE_PENDING;
}

typedef struct {
    EVENT_RECORD record;
    EVENT_HEADER_EXTENDED_DATA_ITEM counters;
} Delivery;

static void prepare(Delivery *to, const Consumer *consumer, Record *from) {
    to->counters = (EVENT_HEADER_EXTENDED_DATA_ITEM){
        .ExtType = EVENT_HEADER_EXT_TYPE_PMC_COUNTERS, .DataSize = 8 * from->counter_count, .DataPtr = (ULONGLONG)from->counters,
    };
    to->record = (EVENT_RECORD){
        .EventHeader = {.Flags = EVENT_HEADER_FLAG_64_BIT_HEADER, .ThreadId = from->tid, .ProcessId = from->pid,
                        .TimeStamp.QuadPart = from->time, .ProviderId = from->provider,
                        .EventDescriptor = {.Version = from->version, .Opcode = from->opcode}},
        .ExtendedDataCount = from->counter_count != 0, .ExtendedData = from->counter_count ? &to->counters : NULL,
        .UserDataLength = from->length, .UserData = from->payload, .UserContext = consumer->source.Context,
    };
    to->record.BufferContext.ProcessorIndex = from->cpu;
    if (from->cpu > 1) to->record.EventHeader.Flags |= EVENT_HEADER_FLAG_PROCESSOR_INDEX;
    else to->record.BufferContext.Alignment = 8;
}

/* Gives the time that it took, in 100 ns. */
static ULONG deliver(Delivery *all, int count, PEVENT_RECORD_CALLBACK volatile callback) {
    LARGE_INTEGER start, end;
    QueryPerformanceCounter(&start);
    for (int i = 0; i < count; i++) callback(&all[i].record);
    QueryPerformanceCounter(&end);
    return end.QuadPart - start.QuadPart;
}

/* The least that a consumer can do, for benchmarks to compare with. */
static void WINAPI read_plainly(EVENT_RECORD *record) {
    static volatile uint64_t sum;
    const uint64_t *counters = record->ExtendedData ? (uint64_t *)record->ExtendedData->DataPtr : NULL;
    uint64_t words = record->EventHeader.TimeStamp.QuadPart ^ *(uint64_t *)record->UserData;
    for (int i = 0; counters && i < record->ExtendedData->DataSize / 8; i++) words ^= counters[i];
    sum ^= words;
}

/* Copies the next flush's events. Gives their number, or -1 if the session has stopped. */
static int take_batch(Consumer *consumer, Record *batch) {
    Session *session = consumer->session;
    int count = 0;
    lock();
    if (!session->name[0] || session->generation != consumer->generation) return unlock(-1);
    if (session->written - consumer->position > RING) {
        session->buffers_lost++;
        consumer->position = session->flushed;
    }
    while (consumer->position < session->flushed && session->mode & EVENT_TRACE_REAL_TIME_MODE) {
        const Record *next = &session->ring[consumer->position % RING];
        if (count && next->batch != batch->batch) break;
        batch[count++] = *next;
        consumer->position++;
    }
    session->consumed = consumer->position;
    return unlock(count);
}

EXPORT ULONG WINAPI ProcessTrace(TRACEHANDLE *handles, ULONG count, FILETIME *from, FILETIME *to) {
    Consumer *consumer = (Consumer *)handles[0];
    if (count != 1 || from || to) return ERROR_INVALID_PARAMETER;
    if (!consumer->session || !(consumer->session->mode & EVENT_TRACE_REAL_TIME_MODE)) return ERROR_WMI_INSTANCE_NOT_FOUND;
    Record *batch = malloc(RING * sizeof *batch);
    Delivery *deliveries = malloc(RING * sizeof *deliveries);
    for (int taken; !consumer->is_closed && (taken = take_batch(consumer, batch)) >= 0;) {
        int ready = 0;
        if (!taken) Sleep(2);
        for (int cpu = CPUS - 1, lower = -1; taken && cpu >= 0 && !option("silent"); cpu = lower, lower = -1) {
            for (Record *record = batch; record < batch + taken; record++) {
                if (record->cpu == cpu) prepare(&deliveries[ready++], consumer, record);
                if (record->cpu < cpu) lower = max(lower, record->cpu);
            }
        }
        if (!ready) continue;
        ULONG time = deliver(deliveries, ready, consumer->source.EventRecordCallback);
        if (!option("timed")) continue;
        machine->callback_time += time;
        machine->plain_time += deliver(deliveries, ready, read_plainly);
        machine->timed_events += ready;
    }
    free(deliveries);
    free(batch);
    return ERROR_SUCCESS;
}
