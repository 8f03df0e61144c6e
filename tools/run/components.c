/* The native plugin: Open MPI loads our components. */
#include <dlfcn.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "run.h"

static const char how_to_build[] =
    "build libtransport where Open MPI's internal headers are installed (libopenmpi-dev), or with "
    "-DTRANSPORT_OPENMPI_TREES=DIR, where DIR is the folder in which this Open MPI was configured";

/* The libmpi that the ranks will load, or NULL. A program such as Python shows none, but ompi_info does. */
static const char *library_of(const struct job *job)
{
    if (job->library || (job->launcher != ORTE && job->launcher != PRRTE))
        return job->library;
    return linked_library((char *[]){(char *)beside(job->launcher_path, "ompi_info"), NULL});
}

/* Whether the ranks get the very libmpi that the components were built for. That saves loading it, which
 * takes 0.15 s where it links libpsm2. A preloaded library might take its place. */
static bool is_known_to_fit(const char *library)
{
    FILE *file = getenv("LD_PRELOAD") ? NULL : fopen(library, "re");
    if (!file)
        return false;
    crypto_hash_sha256_state state;
    unsigned char block[BUFSIZ], checksum[crypto_hash_sha256_BYTES];
    char hex[2 * sizeof checksum + 1];
    crypto_hash_sha256_init(&state);
    while (!feof(file) && !ferror(file))
        crypto_hash_sha256_update(&state, block, fread(block, 1, sizeof block, file));
    crypto_hash_sha256_final(&state, checksum);
    fclose(file);
    return strcmp(sodium_bin2hex(hex, sizeof hex, checksum, sizeof checksum), FITTING_LIBMPI_SHA256) == 0;
}

struct pairing {
    const char *library, *component;
};

static void print_misfit(const void *argument)
{
    const struct pairing *pairing = argument;
    /* What the libraries print as they load is no answer. */
    int answer = dup(STDOUT_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    if (!dlopen(pairing->library, RTLD_LAZY | RTLD_GLOBAL))
        return;
    void *module = dlopen(pairing->component, RTLD_NOW);
    const char *(*misfit)(void) =
        module ? (const char *(*)(void))dlsym(module, "mca_pml_transport_misfit") : NULL;
    if (!misfit)
        dprintf(answer, "the components do not fit %s (%s): %s", pairing->library, dlerror(), how_to_build);
    else if (misfit())
        dprintf(answer, "%s", misfit());
}

/* NULL if the component fits the library, or if that cannot be told here: each rank checks again. A child
 * asks, because the libraries under libmpi change the environment and signal handlers as they load. */
static const char *why_it_does_not_fit(const char *library, const char *component)
{
    const char *sentence = output_of_child(print_misfit, &(struct pairing){library, component});
    return *sentence ? sentence : NULL;
}

const char *choose_components(const struct job *job, struct plugin *plugin)
{
    bool is_4 = job->mpi == OPEN_MPI_4;
    *plugin = (struct plugin){.settings = is_4 ? open_mpi_4_on_components : open_mpi_5_on_components,
                              .folder = module_folder(is_4 ? "openmpi" : "openmpi5")};
    const char *component = text_of("%s/mca_pml_transport.so", plugin->folder);
    if (access(component, R_OK) != 0)
        return text_of("the components for Open MPI %s are not installed (%s): %s", is_4 ? "4.1" : "5",
                       component, how_to_build);
    const char *library = library_of(job);
    return library && !is_known_to_fit(library) ? why_it_does_not_fit(library, component) : NULL;
}
