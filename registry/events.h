/* The one descriptor that an endpoint sleeps on: providers' watches, an alarm and a bell. */
#ifndef REGISTRY_EVENTS_H
#define REGISTRY_EVENTS_H

#include <transport/provider.h>

struct events {
    int fd;
    tp_watch bell, alarm;
    uint64_t alarm_time;
    bool bell_heard;
};

/* Fails through error_set(). events_close() is due either way. */
int events_open(struct events *events);
void events_close(struct events *events);

/* As tp_host's watch(). */
int events_watch(struct events *events, tp_watch *watch, uint32_t wanted);

/* Calls the watches that are ready, and returns how many there were. */
int events_dispatch(struct events *events);

/* Makes the descriptor readable until events_hush(). Any thread may call it. A dispatch leaves the bell
 * ringing, since it may be another thread's than the sleeper's. */
void events_ring(const struct events *events);

/* Silences the bell if a dispatch has heard it, and returns whether one had. */
bool events_hush(struct events *events);

/* Makes the descriptor readable at `time` at the latest. */
void events_set_alarm(struct events *events, uint64_t time);

/* Returns once the descriptor is readable, `deadline` has passed or a signal came. */
void events_sleep(const struct events *events, uint64_t deadline);

#endif
