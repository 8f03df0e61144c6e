/* Preloaded, it makes every tp_wait() time out at once. It ends a program that has waited for a day. */
#include <transport.h>
#include <unistd.h>

__attribute__((visibility("default"))) int tp_wait(tp_endpoint *endpoint, tp_completion *completions,
                                                   int capacity, int timeout_ms)
{
    static long waited_ms;
    (void)endpoint, (void)completions, (void)capacity;
    if ((waited_ms += timeout_ms) > 24L * 60 * 60 * 1000)
        _exit(99);
    return 0;
}
