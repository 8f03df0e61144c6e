/* Blocking reads and wait descriptors.
 *
 * Each sleeper has a descriptor of its own, so that no thread can swallow another's wake-up. It is
 * listed in the domain before it checks a last time, and woken when anything changes. */
#include "operation.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum { SPIN_NS = 50000, NS_PER_MS = 1000000 };

static const struct sleeper unopened = {.descriptor = -1, .eventfd = -1};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

int64_t deadline_after(int timeout_ms)
{
    return timeout_ms < 0 ? INT64_MAX : now_ns() + (int64_t)timeout_ms * NS_PER_MS;
}

int deadline_remaining_ms(int64_t deadline)
{
    if (deadline == INT64_MAX)
        return -1;
    int64_t remaining = deadline - now_ns();
    return remaining > 0 ? (int)((remaining + NS_PER_MS - 1) / NS_PER_MS) : 0;
}

void domain_wake(struct domain *domain)
{
    pthread_mutex_lock(&domain->sleepers_lock);
    for (struct sleeper *sleeper = atomic_exchange(&domain->sleepers, NULL); sleeper;
         sleeper = sleeper->next) {
        sleeper->listed = false;
        eventfd_write(sleeper->eventfd, 1);
    }
    pthread_mutex_unlock(&domain->sleepers_lock);
}

static int sleeper_watch(struct sleeper *sleeper, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(sleeper->descriptor, EPOLL_CTL_ADD, descriptor, &event) && errno != EEXIST ? -errno : 0;
}

static void sleeper_close(struct domain *domain, struct sleeper *sleeper)
{
    if (sleeper->descriptor < 0)
        return;
    domain_wake(domain); /* takes it off the list */
    close(sleeper->descriptor);
    if (sleeper->eventfd >= 0)
        close(sleeper->eventfd);
    *sleeper = unopened;
}

static int sleeper_open(struct domain *domain, struct sleeper *sleeper)
{
    if (sleeper->descriptor >= 0)
        return 0;
    if ((sleeper->descriptor = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return -errno;
    sleeper->eventfd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error = sleeper->eventfd < 0 ? -errno : sleeper_watch(sleeper, sleeper->eventfd);
    if (error)
        sleeper_close(domain, sleeper);
    return error;
}

/* -FI_EAGAIN if an endpoint has work now. */
static int sleeper_arm(struct domain *domain, struct sleeper *sleeper)
{
    int error = sleeper_open(domain, sleeper);
    if (error)
        return error;
    pthread_mutex_lock(&domain->sleepers_lock);
    if (!sleeper->listed) {
        eventfd_t wakeups;
        eventfd_read(sleeper->eventfd, &wakeups);
        sleeper->listed = true;
        sleeper->next = atomic_exchange(&domain->sleepers, sleeper);
    }
    pthread_mutex_unlock(&domain->sleepers_lock);

    struct endpoint *endpoint;
    LIST_FOREACH (endpoint, &domain->endpoints, link) {
        endpoint_mark_in_use(endpoint); /* the read after a wake-up must poll */
        if ((error = sleeper_watch(sleeper, tp_descriptor(endpoint->native))))
            return error;
        if (tp_arm(endpoint->native) != TP_OK)
            return -FI_EAGAIN;
    }
    return 0;
}

int domain_wait(struct domain *domain, bool (*done)(const void *state), const void *state, int timeout_ms)
{
    if (done(state))
        return 0;
    struct sleeper sleeper = unopened;
    int64_t deadline = deadline_after(timeout_ms), spin_until = now_ns() + SPIN_NS;
    int error = 0;
    for (domain_progress(domain); !done(state); domain_progress(domain)) {
        int64_t now = now_ns();
        bool spun_enough = now >= spin_until;
        int armed = spun_enough ? sleeper_arm(domain, &sleeper) : -FI_EAGAIN;
        if (now >= deadline || (armed && armed != -FI_EAGAIN)) {
            error = now >= deadline ? -FI_ETIMEDOUT : armed;
            break;
        }
        bool sleeps = armed == 0 && !done(state);
        /* A waiter wakes no other: it goes on polling, or it has armed the endpoints again. */
        domain_unlock_without_waking(domain);
        domain_let_waiter_in(domain);
        bool interrupted =
            sleeps &&
            poll(&(struct pollfd){sleeper.descriptor, POLLIN, 0}, 1, deadline_remaining_ms(deadline)) < 0 &&
            errno == EINTR;
        domain_lock(domain);
        if (interrupted) {
            error = -FI_EINTR;
            break;
        }
        if (spun_enough)
            spin_until = now_ns() + SPIN_NS;
    }
    sleeper_close(domain, &sleeper);
    return error;
}

bool wait_kind_supported(enum fi_wait_obj kind)
{
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD || kind == FI_WAIT_YIELD;
}

int watched_init(struct watched *watched, struct fid_domain *domain, struct fid *fid, enum fi_wait_obj kind,
                 bool (*is_ready)(const struct fid *fid))
{
    if (!wait_kind_supported(kind))
        return -FI_ENOSYS;
    *watched = (struct watched){(struct domain *)domain, fid, is_ready, kind, unopened, 0};
    watched->domain->users++;
    return 0;
}

struct watched *watched_of(struct fid *fid)
{
    if (fid->fclass == FI_CLASS_CQ)
        return &((struct cq *)fid)->watched;
    return fid->fclass == FI_CLASS_CNTR ? &((struct counter *)fid)->watched : NULL;
}

int watched_close(struct watched *watched)
{
    if (watched->users)
        return -FI_EBUSY;
    sleeper_close(watched->domain, &watched->sleeper);
    watched->domain->users--;
    return 0;
}

int watched_control(struct fid *fid, int command, void *argument)
{
    struct watched *watched = watched_of(fid);
    if (command == FI_GETWAITOBJ) {
        *(enum fi_wait_obj *)argument = watched->kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : watched->kind;
        return 0;
    }
    if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    if (watched->kind != FI_WAIT_FD && watched->kind != FI_WAIT_UNSPEC)
        return -FI_ENODATA;
    domain_lock(watched->domain);
    int error = sleeper_open(watched->domain, &watched->sleeper);
    *(int *)argument = watched->sleeper.descriptor;
    domain_unlock_without_waking(watched->domain);
    return error;
}

int watched_trywait(struct watched *watched)
{
    struct domain *domain = watched->domain;
    domain_lock(domain);
    int error = sleeper_arm(domain, &watched->sleeper);
    if (!error && watched->is_ready(watched->fid))
        error = -FI_EAGAIN;
    if (error)
        domain_unlock(domain);
    else
        domain_unlock_without_waking(domain);
    return error;
}
