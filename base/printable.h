/* Text that is safe on a terminal. Header-only, for the tools, which see only the library's public symbols.
 */
#ifndef BASE_PRINTABLE_H
#define BASE_PRINTABLE_H

/* Replaces control characters, those of U+0080 to U+009F too, by '?'. Returns `text`. */
static inline char *make_printable(char *text)
{
    for (unsigned char *byte = (unsigned char *)text; *byte; byte++) {
        if (byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0)
            byte[0] = byte[1] = '?';
        else if (*byte < ' ' || *byte == 0x7f)
            *byte = '?';
    }
    return text;
}

#endif
