/* The example provider as a fabric that does not notice a peer's death, as verbs and psm do not. The library
 * then keeps a liveness socket beside each link. */
#define _GNU_SOURCE 1
#include <transport/provider.h>

/* The example sets no other flag, and sets this one only there. */
#define TP_PORT_LOCAL TP_PORT_NEEDS_WITNESS
#include "examples/provider/example.c" // NOLINT(bugprone-suspicious-include): only the flag differs
