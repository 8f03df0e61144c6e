/* The driver chooses its wait queues by an endpoint's state and by the events asked for, and epoll joins wait
 * queues only when a descriptor is added. So events that are asked for later never come. This takes effect
 * where the mock is linked or preloaded. */
#include <dlfcn.h>
#include <sys/epoll.h>

#include "mock.h"

__attribute__((visibility("default"))) int epoll_ctl(int epoll, int operation, int fd,
                                                     struct epoll_event *event)
{
    __typeof__(epoll_ctl) *real = dlsym(RTLD_NEXT, "epoll_ctl");
    struct endpoint *endpoint = find_endpoint(fd);
    if (endpoint && operation == EPOLL_CTL_ADD)
        endpoint->hooked_events = endpoint->connects_in_turn ? 0 : event->events;
    if (!endpoint || operation != EPOLL_CTL_MOD)
        return real(epoll, operation, fd, event);
    return real(epoll, operation, fd,
                &(struct epoll_event){event->events & endpoint->hooked_events, event->data});
}
