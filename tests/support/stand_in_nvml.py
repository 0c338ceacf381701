"""An NVML library for machines with no GPU, which the real nvidia-ml-py loads.

It answers from a text file of "name value" lines, read at each call, so a test can change a card while it is watched.
A name that is absent is not supported. Names start with the card's index, as in "0.load 38".
"""

import os
import shutil

from tests.support.compiling import compiled

_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7 };
typedef struct { unsigned pid; unsigned long long memory; unsigned instance, compute_instance; } Process;
typedef struct { unsigned pid; unsigned long long time; unsigned sm, memory, encoder, decoder; } ProcessLoad;

static int find(long card, const char *name, char *text) {
    char key[64], line[256];
    int length = sprintf(key, "%ld.%s ", card - 1, name), found = 0;
    FILE *file = fopen(getenv("STAND_IN_NVML"), "r");
    while (!found && fgets(line, sizeof line, file))
        if ((found = !strncmp(line, key, length))) { strcpy(text, line + length); text[strcspn(text, "\n")] = 0; }
    fclose(file);
    return found;
}
static int get(long card, const char *name, unsigned *value) {
    char text[256];
    unsigned low, high;
    if (find(card, "fault", text)) {
        if (!strcmp(text, "hang")) for (;;) pause();
        if (!strcmp(text, "crash")) abort();
        return atoi(text);
    }
    if (!find(card, name, text)) return NOT_SUPPORTED;
    *value = sscanf(text, "%u-%u", &low, &high) == 2 ? low + rand() % (high - low + 1) : low;
    return OK;
}
int nvmlInitWithFlags(unsigned flags) { char text[256]; return find(1, "init", text) ? atoi(text) : OK; }
const char *nvmlErrorString(int error) { return "Stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    char text[256];
    for (*count = 0; find(*count + 1, "name", text);) ++*count;
    return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return OK; }
int nvmlDeviceGetName(long card, char *name, unsigned size) { find(card, "name", name); return OK; }
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) {
    return get(card, "load", rates) ?: get(card, "memory_load", rates + 1);
}
int nvmlDeviceGetMemoryInfo(long card, unsigned long long *memory) {
    unsigned total, used, error = get(card, "memory_total", &total);
    if (error || (error = get(card, "memory", &used))) return error;
    memory[0] = (unsigned long long)total << 20, memory[2] = (unsigned long long)used << 20;
    memory[1] = memory[0] - memory[2];
    return OK;
}
int nvmlDeviceGetMemoryInfo_v2(long card, unsigned long long *memory) {
    unsigned reserved, error = get(card, "reserved", &reserved);
    unsigned long long old[3];
    if (error || (error = nvmlDeviceGetMemoryInfo(card, old))) return error;
    memory[1] = old[0], memory[2] = (unsigned long long)reserved << 20, memory[3] = old[1];
    memory[4] = old[2] - memory[2];
    return OK;
}
int nvmlDeviceGetMigMode(long card, unsigned *now, unsigned *pending) { return get(card, "mig", now); }
int nvmlDeviceGetMaxMigDeviceCount(long card, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(long card, unsigned index, long *instance) {
    unsigned count, error = get(card, "instances", &count);
    return error ?: index < count ? OK : NOT_FOUND;
}
int nvmlDeviceGetVirtualizationMode(long card, unsigned *mode) { return get(card, "virtualisation", mode); }
int nvmlDeviceGetGridLicensableFeatures_v4(long card, unsigned *out) {
    out[0] = out[1] = 1;
    return get(card, "licensed", out + 3);
}
int nvmlDeviceGetCurrentClocksThrottleReasons(long card, unsigned long long *reasons) {
    unsigned value, error = get(card, "reasons", &value);
    *reasons = value;
    return error;
}
#define PLAIN(call, name) int nvmlDeviceGet##call(long card, unsigned *value) { return get(card, name, value); }
#define CHOSEN(call, name) \
    int nvmlDeviceGet##call(long card, int which, unsigned *value) { return get(card, name, value); }
PLAIN(PowerUsage, "milliwatts") PLAIN(EnforcedPowerLimit, "limit") PLAIN(PowerManagementDefaultLimit, "default_limit")
PLAIN(CurrPcieLinkGeneration, "generation") PLAIN(MaxPcieLinkGeneration, "generation_max")
PLAIN(CurrPcieLinkWidth, "width") PLAIN(MaxPcieLinkWidth, "width_max")
CHOSEN(Temperature, "temperature") CHOSEN(ClockInfo, "clock") CHOSEN(MaxClockInfo, "clock_max")
CHOSEN(PcieThroughput, "kib_per_second")

int nvmlDeviceGetC2cModeInfoV(long card, unsigned *is_enabled) { return get(card, "c2c", is_enabled); }

/* "pid:MiB:load pid:MiB:load/instance". Windows gives no size, which is -1. */
static int list(long card, const char *name, int rows[][4]) {
    char text[256], *at = text;
    int count = 0, used;
    if (!find(card, name, text)) return -1;
    for (; sscanf(at, "%d:%d:%d%n", rows[count], rows[count] + 1, rows[count] + 2, &used) == 3; count++)
        rows[count][3] = *(at += used) == '/' ? strtol(at + 1, &at, 10) : -1;
    return count;
}
static int processes(long card, const char *name, unsigned *count, Process *out) {
    int rows[16][4];
    int found = list(card, name, rows);
    if (found < 0) return NOT_SUPPORTED;
    if (found > *count) { *count = found; return TOO_SMALL; }
    for (*count = 0; *count < found; ++*count) {
        int *row = rows[*count];
        out[*count] = (Process){row[0], row[1] < 0 ? -1ull : (unsigned long long)row[1] << 20, row[3], row[3]};
    }
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, Process *out) {
    return processes(card, "computing", count, out);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(long card, unsigned *count, Process *out) {
    return processes(card, "drawing", count, out);
}
int nvmlDeviceGetProcessUtilization(long card, ProcessLoad *out, unsigned *count, unsigned long long since) {
    int rows[16][4], room = *count;
    int found = list(card, "computing", rows);
    *count = 0;
    for (int at = 0; at < found; at++)
        if (rows[at][2] && (*count)++ < room) out[*count - 1] = (ProcessLoad){rows[at][0], since + 1, rows[at][2]};
    return !*count ? NOT_FOUND : *count > room ? TOO_SMALL : OK;
}
"""

GTX_1080_TI = {
    "name": "NVIDIA GeForce GTX 1080 Ti",
    "load": "35-40",
    "memory_load": 20,
    "memory": 4200,
    "memory_total": 11264,
    "temperature": "61-63",
    "milliwatts": "95000-120000",
    "limit": 250000,
    "default_limit": 250000,
    "clock": 1847,
    "clock_max": 1911,
    "generation": 3,
    "generation_max": 3,
    "width": 16,
    "width_max": 16,
    "reasons": 0,
    "computing": "",
    "drawing": "",
}


class StandInNvml:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        shutil.copy(compiled(_SOURCE, "-shared", "-fPIC"), folder / "libnvidia-ml.so.1")
        self.state = folder / "cards"
        self.variables = {"LD_LIBRARY_PATH": str(folder), "STAND_IN_NVML": str(self.state)}
        self.set({})

    def set(self, *cards):
        """Each card is a GTX 1080 Ti but for the given changes. None takes a field away."""
        fields = ((index, *field) for index, card in enumerate(cards) for field in (GTX_1080_TI | card).items())
        draft = self.state.with_name("draft")
        draft.write_text("".join(f"{index}.{name} {value}\n" for index, name, value in fields if value is not None))
        os.rename(draft, self.state)
