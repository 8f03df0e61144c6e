/* libpsm2, loaded at run time. */
#ifndef PSM_LIBRARY_H
#define PSM_LIBRARY_H

#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>
#include <transport/provider_util.h>

#define PSM_FUNCTIONS(X)                                                                                     \
    X(init)                                                                                                  \
    X(error_get_string)                                                                                      \
    X(ep_open_opts_get_defaults)                                                                             \
    X(ep_open)                                                                                               \
    X(ep_connect)                                                                                            \
    X(ep_epid_share_memory)                                                                                  \
    X(poll)                                                                                                  \
    X(am_get_parameters)                                                                                     \
    X(am_register_handlers_2)                                                                                \
    X(am_request_short)                                                                                      \
    X(am_get_source)                                                                                         \
    X(mq_init)                                                                                               \
    X(mq_isend2)                                                                                             \
    X(mq_irecv2)                                                                                             \
    X(mq_test2)                                                                                              \
    X(mq_cancel)

struct psm_library {
#define PSM_POINTER(name) __typeof__(psm2_##name) *(name);
    PSM_FUNCTIONS(PSM_POINTER)
#undef PSM_POINTER
};

/* Whether this host has an Omni-Path adapter. Loads nothing. */
bool library_has_device(void);

/* Loads the library for good. A `fresh` copy shares no state with the one that a forked child inherited. */
int library_load(tp_port *port, bool fresh, struct psm_library *library);

#endif
