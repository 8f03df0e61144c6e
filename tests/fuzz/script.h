/* A fuzzer's input, which reads as zeros past its end. */
#ifndef TESTS_FUZZ_SCRIPT_H
#define TESTS_FUZZ_SCRIPT_H

#include <stddef.h>
#include <stdint.h>

struct script {
    const uint8_t *bytes;
    size_t left;
};

void script_read(struct script *script, void *bytes, size_t count);
uint8_t script_byte(struct script *script);
/* Mostly small, but any value can come. */
uint64_t script_number(struct script *script);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

#endif
