#include "registry/events.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/error.h"
#include "base/util.h"

static void silence(tp_watch *watch, uint32_t ready)
{
    eventfd_t count;
    (void)ready;
    eventfd_read(watch->fd, &count);
}

static void alarm_rang(tp_watch *watch, uint32_t ready)
{
    silence(watch, ready);
    CONTAINER_OF(watch, struct events, alarm)->alarm_time = NEVER;
}

int events_open(struct events *events)
{
    *events = (struct events){.bell = {NULL, -1, 0}, .alarm = {alarm_rang, -1, 0}, .alarm_time = NEVER};
    events->fd = descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
    if (events->fd >= 0)
        events->bell.fd = descriptor_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (events->bell.fd >= 0)
        events->alarm.fd = descriptor_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (events->alarm.fd < 0 || events_watch(events, &events->bell, EPOLLIN) != TP_OK ||
        events_watch(events, &events->alarm, EPOLLIN) != TP_OK)
        return error_set(TP_ERR_SYSTEM, "cannot make an endpoint's descriptors: %m; see ulimit -n");
    return TP_OK;
}

void events_close(struct events *events)
{
    descriptor_release(events->alarm.fd);
    descriptor_release(events->bell.fd);
    descriptor_release(events->fd);
}

int events_watch(struct events *events, tp_watch *watch, uint32_t wanted)
{
    if (wanted == watch->events)
        return TP_OK;
    int change = !wanted ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(events->fd, change, watch->fd, &(struct epoll_event){wanted, {.ptr = watch}}) < 0 && wanted)
        return TP_ERR_SYSTEM;
    watch->events = wanted;
    return TP_OK;
}

__attribute__((noinline)) int events_dispatch(struct events *events)
{
    struct epoll_event ready[64];
    int count = epoll_wait(events->fd, ready, COUNT_OF(ready), 0), work = count;
    for (int i = 0; i < count; i++) {
        tp_watch *watch = ready[i].data.ptr;
        if (watch == &events->bell) {
            events->bell_heard = true;
            work--;
        } else if (watch->events) {
            watch->ready(watch, ready[i].events);
        }
    }
    return MAX(work, 0);
}

bool events_hush(struct events *events)
{
    bool heard = events->bell_heard;
    if (heard)
        silence(&events->bell, EPOLLIN);
    events->bell_heard = false;
    return heard;
}

void events_ring(const struct events *events)
{
    eventfd_write(events->bell.fd, 1);
}

void events_set_alarm(struct events *events, uint64_t time)
{
    if (time >= events->alarm_time)
        return;
    events->alarm_time = time;
    timerfd_settime(events->alarm.fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = clock_timespec(MAX(time, 1))}, NULL);
}

void events_sleep(const struct events *events, uint64_t deadline)
{
    uint64_t now = clock_now();
    struct timespec left = clock_timespec(deadline > now ? deadline - now : 0);
    ppoll(&(struct pollfd){events->fd, POLLIN, 0}, 1, deadline == NEVER ? NULL : &left, NULL);
}
