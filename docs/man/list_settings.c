/* list_settings MODULE... - prints the library's settings and those that the modules declare, for the
 * manual. A line holds, between tabs: the name, the default, the range and the help. */
#include <dlfcn.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "conf/settings.h"

static void print_number(uint64_t number)
{
    static const char *const units[] = {"", "K", "M", "G"};
    size_t unit = 0;
    for (; unit < 3 && number > 0 && number % 1024 == 0; unit++)
        number /= 1024;
    printf("%" PRIu64 "%s", number, units[unit]);
}

static void print_range(const tp_setting *setting)
{
    if (setting->most == 1) {
        printf("on or off");
        return;
    }
    print_number(setting->least);
    if (setting->most >= INT64_MAX) {
        printf(" or more");
        return;
    }
    printf(" to ");
    print_number(setting->most);
}

static void print_settings(const tp_setting *setting)
{
    for (; setting && setting->name; setting++) {
        printf("%s\t%s\t", setting->name, setting->fallback);
        if (setting->most)
            print_range(setting);
        printf("\t%s\n", setting->help);
    }
}

int main(int argc, char **argv)
{
    print_settings(library_settings);
    for (int i = 1; i < argc; i++) {
        void *module = dlopen(argv[i], RTLD_LAZY);
        const tp_provider *provider = module ? dlsym(module, "tp_provider_entry") : NULL;
        if (!provider)
            errx(1, "%s", dlerror());
        print_settings(provider->settings);
    }
    return 0;
}
