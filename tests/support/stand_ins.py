"""A driver for machines that have no GPU."""

import re
import subprocess

from tests.support.compiling import compiled

_ONE_GPU = {
    "cuDriverGetVersion": "(int *version) { *version = 12020; return 0; }",
    "cuDeviceGetCount": "(int *count) { *count = 1; return 0; }",
    "cuDeviceGet": "(int *device, int n) { *device = n; return 0; }",
    "cuDeviceGetName": '(char *name) { strcpy(name, "Stand-in T4"); return 0; }',
    "cuDeviceGetPCIBusId": '(char *id) { strcpy(id, "0000:01:00.0"); return 0; }',
    "cuDeviceComputeCapability": "(int *major, int *minor) { *major = 7; *minor = 5; return 0; }",
    "cuDeviceGetAttribute": "(int *value, int which) { *value = which == 75 ? 7 : which == 76 ? 5 : 40; return 0; }",
    "cuDeviceTotalMem_v2": "(size_t *bytes) { *bytes = 1ul << 34; return 0; }",
}


def libcuda_with_one_gpu(real_libcuda):
    """It has every function of a real libcuda, and all but a few do nothing."""
    symbols = subprocess.run(
        ["nm", "-D", "--defined-only", real_libcuda], capture_output=True, text=True, check=True
    ).stdout
    return libcuda_of(re.findall(r" T (cu\w+)", symbols))


def libcuda_of(functions):
    bodies = dict.fromkeys(functions, "(void) { return 0; }") | _ONE_GPU
    source = "#include <string.h>\n" + "\n".join(f"int {name}{body}" for name, body in bodies.items())
    return compiled(source, "-shared", "-fPIC", "-Wl,-soname=libcuda.so.1")
