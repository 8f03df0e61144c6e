/* Strings and the words of a command. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "run.h"

void *keep_until_exit(void *memory)
{
    static struct kept {
        struct kept *earlier;
        void *memory;
    } * all;
    struct kept *kept = memory ? malloc(sizeof *kept) : NULL;
    if (!kept)
        exit(command_failed("out of memory"));
    *kept = (struct kept){all, memory};
    all = kept;
    return memory;
}

char *text_of(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return keep_until_exit(length < 0 ? NULL : text);
}

size_t count_words(char **words)
{
    size_t count = 0;
    while (words[count])
        count++;
    return count;
}

bool starts_with_folder(const char *path, const char *folder)
{
    return strcspn(path, ":") == strlen(folder) && strncmp(path, folder, strlen(folder)) == 0;
}

bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

char *list_with(const char *list, char separator, const char *item)
{
    if (!list || !*list)
        return text_of("%s", item);
    return list_has(list, separator, item) ? text_of("%s", list) : text_of("%s%c%s", list, separator, item);
}
