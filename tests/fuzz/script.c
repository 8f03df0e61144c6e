#include "script.h"

#include <string.h>
#include <sys/param.h>

void script_read(struct script *script, void *bytes, size_t count)
{
    size_t taken = MIN(count, script->left);
    memcpy(memset(bytes, 0, count), script->bytes, taken);
    script->bytes += taken;
    script->left -= taken;
}

uint8_t script_byte(struct script *script)
{
    uint8_t byte;
    script_read(script, &byte, 1);
    return byte;
}

uint64_t script_number(struct script *script)
{
    uint64_t number = script_byte(script);
    if (number == 255)
        script_read(script, &number, sizeof number);
    else if (number >= 240)
        number = 240 - 1 - number;
    else if (number >= 128)
        number = (number - 128) * 50;
    return number;
}
