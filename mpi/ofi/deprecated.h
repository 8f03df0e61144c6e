/* Flags that programs may still pass. libfabric 2's headers warn wherever their names are used, and the
 * warning cannot be turned off. */
#ifndef OFI_DEPRECATED_H
#define OFI_DEPRECATED_H

#define DEPRECATED_MR_UNSPEC 0
#define DEPRECATED_MR_BASIC (1 << 0)
#define DEPRECATED_MR_SCALABLE (1 << 1)
#define DEPRECATED_ORDER_STRICT 0x1ff
#define DEPRECATED_REG_MR (1ULL << 59)

#endif
