#include "registry/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conf/settings.h"
#include "conf/text.h"

static bool exists(char path[PATH_MAX], const char *folder, size_t length, const char *file)
{
    return snprintf(path, PATH_MAX, "%.*s%s%s", (int)length, folder, length ? "/" : "", file) < PATH_MAX &&
           access(path, F_OK) == 0;
}

static bool is_path(const struct site_entry *entry)
{
    return entry->style == ENTRY_MODULE && strchr(entry->library, '/');
}

bool module_find(const struct conf *conf, const struct site_entry *entry, char path[PATH_MAX])
{
    if (is_path(entry)) {
        const char *slash = entry->file && entry->library[0] != '/' ? strrchr(entry->file, '/') : NULL;
        size_t length = slash ? MAX((size_t)(slash - entry->file), 1) : 0; /* the root folder is its slash */
        return exists(path, slash ? entry->file : "", length, entry->library);
    }
    char standard[PROVIDER_NAME_SIZE + sizeof "libtransport-.so"], installed[PATH_MAX];
    snprintf(standard, sizeof standard, "libtransport-%s.so", entry->provider);
    const char *file = entry->style == ENTRY_MODULE ? entry->library : standard;
    const char *folder =
        conf ? conf_text(conf, NULL, "TRANSPORT_MODULE_PATH") : secure_getenv("TRANSPORT_MODULE_PATH");
    for (size_t length = 0; folder && word_next(&folder, &length, ":");) {
        if (exists(path, folder, length, file))
            return true;
    }
    snprintf(installed, sizeof installed, "%s/transport", conf_library_folder());
    return exists(path, installed, strlen(installed), file);
}

/* dlopen() raises SIGBUS on a library that a full disk cut short. The section headers come last in the file,
 * so check that they are all there. */
static bool is_whole_library(const char *path, char *problem)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return refuse(problem, "the module %s cannot be read: %m", path);
    ElfW(Ehdr) header;
    struct stat status;
    bool library = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                   read(fd, &header, sizeof header) == sizeof header &&
                   memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    close(fd);
    if (!library)
        return refuse(problem, "the module %s is not a shared library", path);
    return header.e_ehsize != sizeof header ||
           header.e_shoff + (size_t)header.e_shnum * header.e_shentsize <= (size_t)status.st_size ||
           refuse(problem, "the module %s is truncated: install it again", path);
}

static const char *missing_operation(const tp_provider *table)
{
    bool bulk = table->expose || table->conceal || table->get || table->put;
    bool direct = table->grant || table->revoke || table->transfer || table->map;
#define NEED(operation, needed)                                                                              \
    if ((needed) && !table->operation)                                                                       \
    return #operation
    NEED(open, true);
    NEED(close, true);
    NEED(route, true);
    NEED(connect, true);
    NEED(disconnect, true);
    NEED(reserve, true);
    NEED(commit, true);
    NEED(progress, true);
    NEED(arm, true);
    NEED(expose, bulk);
    NEED(conceal, bulk);
    NEED(get, bulk);
    NEED(put, bulk);
    NEED(grant, direct);
    NEED(revoke, direct);
    NEED(transfer, direct);
    NEED(revocations, table->map);
    NEED(unpin, table->pin);
    NEED(pin, table->unpin);
#undef NEED
    return NULL;
}

static bool declarations_valid(const tp_setting *setting, const char *path, char *problem)
{
    for (char why[PROBLEM_SIZE]; setting && setting->name; setting++) {
        if (strncmp(setting->name, SETTING_PREFIX, strlen(SETTING_PREFIX)) != 0 ||
            setting_named(NULL, setting->name))
            return refuse(problem, "the module %s declares the setting %.80s: name it %sPROVIDER_WHAT", path,
                          setting->name, SETTING_PREFIX);
        if (!setting_accepts(setting, setting->fallback ? setting->fallback : "", why))
            return refuse(problem, "the module %s declares a bad default: %s", path, why);
    }
    return true;
}

static bool copy_table(const tp_provider *table, const char *name, const char *path, tp_provider *provider,
                       char *problem)
{
    if (table->abi_major != TP_PROVIDER_ABI_MAJOR)
        return refuse(
            problem,
            "the module %s has provider ABI version %u.%u, too %s for this library's %d.%d: rebuild it "
            "against this library's headers",
            path, table->abi_major, table->abi_minor,
            table->abi_major > TP_PROVIDER_ABI_MAJOR ? "new" : "old", TP_PROVIDER_ABI_MAJOR,
            TP_PROVIDER_ABI_MINOR);
    if (table->size < offsetof(tp_provider, timer) || table->size % sizeof(void *) != 0)
        return refuse(problem, "the module %s gives its table's size as %zu: set it to sizeof(tp_provider)",
                      path, table->size);
    *provider = (tp_provider){0};
    memcpy(provider, table, MIN(table->size, sizeof *provider));
    if (!provider->name || strcmp(provider->name, name) != 0)
        return refuse(problem,
                      "the module %s has the name \"%.40s\" in its table, but \"%s\" in its file's name",
                      path, provider->name ? provider->name : "", name);
    const char *missing = missing_operation(provider);
    if (missing)
        return refuse(problem, "the module %s lacks the required operation %s()", path, missing);
    return declarations_valid(provider->settings, path, problem);
}

int module_load(const struct conf *conf, const struct site_entry *entry, tp_provider *provider,
                char problem[PROBLEM_SIZE])
{
    char path[PATH_MAX];
    if (!module_find(conf, entry, path)) {
        if (is_path(entry))
            refuse(problem, "the module %s does not exist", path);
        else
            refuse(problem, "the module %s is not installed: it is neither in %s/transport nor on %s",
                   basename(path), conf_library_folder(), "TRANSPORT_MODULE_PATH");
        return TP_ERR_ABSENT;
    }
    if (!is_whole_library(path, problem))
        return TP_ERR_CONFIG;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle) {
        refuse(problem, "the module %s cannot be loaded: %s", basename(path), dlerror());
        return TP_ERR_ABSENT;
    }
    const tp_provider *table = dlsym(handle, "tp_provider_entry");
    if (!table)
        refuse(problem, "%s is not a provider module: it does not export tp_provider_entry", path);
    return table && copy_table(table, entry->provider, path, provider, problem) ? TP_OK : TP_ERR_CONFIG;
}

bool module_port_valid(const tp_provider *provider, const tp_port *port, char problem[PROBLEM_SIZE])
{
    if (port->frame_size < TP_FRAME_MIN)
        return refuse(problem, "the provider %s set frame_size to %zu, and the least is %d", provider->name,
                      port->frame_size, TP_FRAME_MIN);
    return provider->flush || port->flags & TP_PORT_IMMEDIATE ||
           refuse(problem, "the provider %s lacks flush(), which is required without TP_PORT_IMMEDIATE",
                  provider->name);
}
