// A mock libcuda.so.1 that prints what it is asked, so that the real bindings can be called without a device.
#include <stdio.h>
#include <string.h>

int cuInit(unsigned flags) { return flags; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = 100 + device, 0; }
int cuCtxPushCurrent_v2(long context) { return printf("push %ld\n", context), 0; }
int cuCtxPopCurrent_v2(long* context) { return *context = 0, printf("pop\n"), 0; }
int cuModuleLoadData(long* module, const char* image) { return *module = 7, printf("load %s\n", image + 2), 0; }
int cuModuleGetFunction(long* function, long module, const char* name) {
    return *function = 8, printf("get %ld %s\n", module, name), 0;
}

int cuLaunchKernel(long function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, long stream, long long** arguments, void* extra) {
    printf("launch %ld grid %u %u %u block %u %u %u ", function, gx, gy, gz, bx, by, bz);
    printf("shared %u stream %ld with %lld %lld %d\n", shared, stream, *arguments[0], *arguments[1], extra != 0);
    return 0;
}

// The bindings ask for every function by name.
int cuGetProcAddress_v2(const char* name, void** found, int version, unsigned long long flags, int* status) {
#define OFFER(plain, function) if (!strcmp(name, #plain)) *found = function;
    *found = 0;
    OFFER(cuInit, cuInit) OFFER(cuDeviceGet, cuDeviceGet) OFFER(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain)
    OFFER(cuCtxPushCurrent, cuCtxPushCurrent_v2) OFFER(cuCtxPopCurrent, cuCtxPopCurrent_v2)
    OFFER(cuModuleLoadData, cuModuleLoadData) OFFER(cuModuleGetFunction, cuModuleGetFunction)
    OFFER(cuLaunchKernel, cuLaunchKernel)
    return 0;
}
