/* The one descriptor that an endpoint sleeps on: an epoll set of providers' watches, a timer
 * and a wake-up. */
#ifndef BASE_EVENT_LOOP_H
#define BASE_EVENT_LOOP_H

#include <transport/provider.h>

struct event_loop {
    int fd;
    tp_watch wakeup, timer;
    uint64_t timer_due;
    bool failed; /* the latest epoll_wait() failed; see event_loop_check() */
    bool wakeup_seen;
};

/* Fails through error_set(). event_loop_close() must follow, even after a failure. */
int event_loop_open(struct event_loop *loop);
void event_loop_close(struct event_loop *loop);
/* An error, with its sentence, if the program has closed the loop's descriptors. */
int event_loop_check(const struct event_loop *loop);

/* As tp_host's watch(). */
int event_loop_watch(struct event_loop *loop, tp_watch *watch, uint32_t wanted);

/* Calls the watches that are ready, and returns how many there were. */
int event_loop_dispatch(struct event_loop *loop);

/* Makes the descriptor readable until event_loop_clear_wakeup(). Any thread may call it. A dispatch does not
 * clear the wake-up, because the thread that dispatches may not be the one that sleeps. */
void event_loop_wake(const struct event_loop *loop);

/* Clears the wake-up if a dispatch has seen it, and returns whether one had. */
bool event_loop_clear_wakeup(struct event_loop *loop);

/* Makes the descriptor readable at `time` at the latest. */
void event_loop_set_timer(struct event_loop *loop, uint64_t time);

/* Returns once the descriptor is readable, `deadline` has passed or a signal came. */
void event_loop_sleep(const struct event_loop *loop, uint64_t deadline);

#endif
