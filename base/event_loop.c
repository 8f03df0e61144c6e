#include "base/event_loop.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/error.h"
#include "base/util.h"

static void timer_expired(tp_watch *watch, uint32_t ready)
{
    (void)ready;
    eventfd_read(watch->fd, &(eventfd_t){0});
    CONTAINER_OF(watch, struct event_loop, timer)->timer_due = NEVER;
}

int event_loop_open(struct event_loop *loop)
{
    *loop = (struct event_loop){.wakeup = {NULL, -1, 0}, .timer = {timer_expired, -1, 0}, .timer_due = NEVER};
    loop->fd = descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
    if (loop->fd >= 0)
        loop->wakeup.fd = descriptor_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (loop->wakeup.fd >= 0)
        loop->timer.fd = descriptor_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (loop->timer.fd < 0 || event_loop_watch(loop, &loop->wakeup, EPOLLIN) != TP_OK ||
        event_loop_watch(loop, &loop->timer, EPOLLIN) != TP_OK)
        return error_set(TP_ERR_SYSTEM, "cannot make an endpoint's descriptors: %m; see ulimit -n");
    return TP_OK;
}

void event_loop_close(struct event_loop *loop)
{
    descriptor_release(loop->timer.fd);
    descriptor_release(loop->wakeup.fd);
    descriptor_release(loop->fd);
}

int event_loop_check(const struct event_loop *loop)
{
    if (descriptor_is_lost(loop->fd) || descriptor_is_lost(loop->wakeup.fd))
        return error_set(TP_ERR_SYSTEM, "the program has closed the endpoint's descriptors; call tp_close() "
                                        "before closing descriptors that you did not open");
    return TP_OK;
}

int event_loop_watch(struct event_loop *loop, tp_watch *watch, uint32_t wanted)
{
    if (wanted == watch->events)
        return TP_OK;
    int change = !wanted ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(loop->fd, change, watch->fd, &(struct epoll_event){wanted, {.ptr = watch}}) < 0 && wanted)
        return TP_ERR_SYSTEM;
    watch->events = wanted;
    return TP_OK;
}

__attribute__((noinline)) int event_loop_dispatch(struct event_loop *loop)
{
    struct epoll_event ready[64];
    int count = epoll_wait(loop->fd, ready, COUNT_OF(ready), 0), work = count;
    loop->failed = count < 0;
    for (int i = 0; i < count; i++) {
        tp_watch *watch = ready[i].data.ptr;
        if (watch == &loop->wakeup) {
            loop->wakeup_seen = true;
            work--;
        } else if (watch->events) {
            watch->ready(watch, ready[i].events);
        }
    }
    return MAX(work, 0);
}

bool event_loop_clear_wakeup(struct event_loop *loop)
{
    bool seen = loop->wakeup_seen;
    if (seen)
        eventfd_read(loop->wakeup.fd, &(eventfd_t){0});
    loop->wakeup_seen = false;
    return seen;
}

void event_loop_wake(const struct event_loop *loop)
{
    eventfd_write(loop->wakeup.fd, 1);
}

void event_loop_set_timer(struct event_loop *loop, uint64_t time)
{
    if (time >= loop->timer_due)
        return;
    loop->timer_due = time;
    timerfd_settime(loop->timer.fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = clock_timespec(MAX(time, 1))}, NULL);
}

void event_loop_sleep(const struct event_loop *loop, uint64_t deadline)
{
    uint64_t now = clock_now();
    struct timespec left = clock_timespec(deadline > now ? deadline - now : 0);
    ppoll(&(struct pollfd){loop->fd, POLLIN, 0}, 1, deadline == NEVER ? NULL : &left, NULL);
}
