/* Flags that programs may still pass, but at whose names libfabric 2's headers warn with no way to stop it.
 */
#ifndef OFI_DEPRECATED_H
#define OFI_DEPRECATED_H

#define DEPRECATED_MR_UNSPEC 0
#define DEPRECATED_MR_BASIC (1 << 0)
#define DEPRECATED_MR_SCALABLE (1 << 1)
#define DEPRECATED_ORDER_STRICT 0x1ff
#define DEPRECATED_REG_MR (1ULL << 59)

#endif
