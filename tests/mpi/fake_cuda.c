/* A stand-in for the CUDA driver, libcuda.so.1, with as much as Open MPI asks of it. A device address
 * faults when the CPU touches it. Its bytes are in a shadow at a fixed distance, which only the copies reach.
 */
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_SUPPORTED = 801 };
enum { ATTRIBUTE_CONTEXT = 1, ATTRIBUTE_MEMORY_TYPE = 2, ATTRIBUTE_IS_MANAGED = 8, MEMORY_TYPE_DEVICE = 2 };

static const size_t device_size = (size_t)1 << 30;
static char *device;
static atomic_size_t used;
static int context;

__attribute__((constructor)) static void map_device(void)
{
    device = mmap(NULL, 2 * device_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(device + device_size, device_size, PROT_READ | PROT_WRITE);
}

static bool is_device(const char *address)
{
    return address >= device && address < device + device_size;
}

static char *reachable(char *address)
{
    return is_device(address) ? address + device_size : address;
}

int cuMemAlloc_v2(char **address, size_t size)
{
    size = (size / 256 + 1) * 256;
    size_t start = atomic_fetch_add(&used, size);
    *address = device + start;
    return start + size <= device_size ? SUCCESS : OUT_OF_MEMORY;
}

int cuMemcpy(char *to, char *from, size_t size)
{
    memmove(reachable(to), reachable(from), size);
    return SUCCESS;
}

int cuMemcpyAsync(char *to, char *from, size_t size, void *stream)
{
    (void)stream;
    return cuMemcpy(to, from, size);
}

int cuPointerGetAttribute(void *value, int attribute, const char *address)
{
    if (!is_device(address))
        return INVALID_VALUE;
    if (attribute == ATTRIBUTE_CONTEXT)
        *(void **)value = &context;
    else if (attribute == ATTRIBUTE_MEMORY_TYPE || attribute == ATTRIBUTE_IS_MANAGED)
        *(unsigned *)value = attribute == ATTRIBUTE_MEMORY_TYPE ? MEMORY_TYPE_DEVICE : 0;
    else
        return INVALID_VALUE;
    return SUCCESS;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, const char *address)
{
    for (unsigned i = 0; i < count; i++)
        cuPointerGetAttribute(values[i], attributes[i], address);
    return SUCCESS;
}

int cuMemGetAddressRange_v2(char **start, size_t *size, const char *address)
{
    *start = device;
    *size = device_size;
    return is_device(address) ? SUCCESS : INVALID_VALUE;
}

/* Calls that give a result through their first argument, and calls that only return a status. */
#define GIVES(name, type, value)                                                                             \
    int name(type *result)                                                                                   \
    {                                                                                                        \
        return *result = (value), SUCCESS;                                                                   \
    }
#define RETURNS(name, status)                                                                                \
    int name(void)                                                                                           \
    {                                                                                                        \
        return (status);                                                                                     \
    }
typedef void *handle;

/* clang-format off */
GIVES(cuCtxGetCurrent, handle, &context) GIVES(cuCtxPopCurrent_v2, handle, &context)
GIVES(cuDevicePrimaryCtxRetain, handle, &context) GIVES(cuEventCreate, handle, &context)
GIVES(cuStreamCreate, handle, &context) GIVES(cuCtxGetDevice, int, 0) GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceGetCount, int, 1) GIVES(cuDeviceGetAttribute, int, 0) GIVES(cuDeviceCanAccessPeer, int, 0)

RETURNS(cuInit, SUCCESS) RETURNS(cuCtxSetCurrent, SUCCESS) RETURNS(cuCtxPushCurrent_v2, SUCCESS)
RETURNS(cuCtxSynchronize, SUCCESS) RETURNS(cuEventDestroy_v2, SUCCESS) RETURNS(cuEventQuery, SUCCESS)
RETURNS(cuEventRecord, SUCCESS) RETURNS(cuEventSynchronize, SUCCESS) RETURNS(cuMemFree_v2, SUCCESS)
RETURNS(cuMemHostRegister_v2, SUCCESS) RETURNS(cuMemHostUnregister, SUCCESS)
RETURNS(cuPointerSetAttribute, SUCCESS) RETURNS(cuStreamDestroy_v2, SUCCESS)
RETURNS(cuStreamSynchronize, SUCCESS) RETURNS(cuStreamWaitEvent, SUCCESS)

RETURNS(cuDeviceGetPCIBusId, NOT_SUPPORTED) RETURNS(cuDevicePrimaryCtxGetState, NOT_SUPPORTED)
RETURNS(cuIpcCloseMemHandle, NOT_SUPPORTED) RETURNS(cuIpcGetEventHandle, NOT_SUPPORTED)
RETURNS(cuIpcGetMemHandle, NOT_SUPPORTED) RETURNS(cuIpcOpenEventHandle, NOT_SUPPORTED)
RETURNS(cuIpcOpenMemHandle, NOT_SUPPORTED) RETURNS(cuIpcOpenMemHandle_v2, NOT_SUPPORTED)
RETURNS(cuMemGetAccess, NOT_SUPPORTED) RETURNS(cuMemGetAllocationPropertiesFromHandle, NOT_SUPPORTED)
RETURNS(cuMemPoolGetAccess, NOT_SUPPORTED) RETURNS(cuMemRelease, NOT_SUPPORTED)
RETURNS(cuMemRetainAllocationHandle, NOT_SUPPORTED)
    /* clang-format on */
