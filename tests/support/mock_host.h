/* The least host that can drive a provider, so that tests see each of its calls. */
#ifndef TESTS_SUPPORT_MOCK_HOST_H
#define TESTS_SUPPORT_MOCK_HOST_H

#include <transport/provider.h>

/* What has happened to one link. Frames and payload are appended to `bytes`. */
struct record {
    unsigned char *bytes;
    size_t length, pieces, landed;
    bool broken;
    int status; /* of broken(), or TP_OK */
};

/* The token of a get() or put() is an int, which receives its status. */

enum { RECORD_CAPACITY = 32 << 20 };

extern const tp_provider *provider;
extern char host_message[512];      /* of the latest fail(), log() or broken() */
extern const char *host_interfaces; /* NULL, or a text that holds the names of the allowed interfaces */
extern const char *host_setting;    /* NULL, or "NAME=VALUE" for one of the provider's settings */
extern tp_link *host_accepted;      /* the latest */

/* `port` starts zeroed, but for a port range or a timeout. */
int host_open(tp_port *port);
/* Connects to address number `index` of `to`. */
tp_link *host_connect(tp_port *from, tp_port *to, unsigned index);
tp_link *host_connect_route(tp_port *from, const unsigned char *route, size_t length, unsigned index);
struct record *host_record(tp_link *link);
void host_disconnect(tp_link *link);
void host_close(tp_port *port);
/* Runs only this port's progress, and returns what that does. */
int host_progress(tp_port *port);
/* Sleeps for at most `timeout_ms`, then runs watches, timers and progress. Returns how many watches fired. */
int host_poll(int timeout_ms);

#endif
