#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <transport.h>

#include "commands.h"
#include "output.h"

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"info", command_info, "show what a job on this host would use, and every setting"},
    {"check", command_check, "read site files and report their problems"},
    {"doctor", command_doctor, "find what on this host will hurt a job"},
    {"ping", command_ping, "test the route between two processes"},
    {"verify", command_verify, "run the conformance suite against one provider"},
    {"run", command_run, "run an MPI job on libtransport"},
    {"mesh", command_mesh, "under an MPI launcher, test every pair of nodes"},
    {"status", command_status, "show what live ranks wait for"},
    {"report", command_report, "sum the traffic of a job that ran with TRANSPORT_REPORT"},
    {0},
};

static char program[32] = "transportctl";

static void complain(const char *format, va_list arguments)
{
    fflush(stdout);
    fprintf(stderr, "%s: ", program);
    print_line_v(stderr, format, arguments);
}

int command_failed(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    return EXIT_PROBLEM;
}

int command_misused(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    return command_bad_option();
}

int command_bad_option(void)
{
    fprintf(stderr, "For the usage, run: %s --help\n", program);
    return EXIT_USAGE;
}

static int print_usage(FILE *stream, int status)
{
    fputs("Usage: transportctl COMMAND [ARGUMENT...]\n"
          "       transportctl --version\n\n"
          "Commands, each of which has --help:\n",
          stream);
    for (const struct command *command = commands; command->name; command++)
        fprintf(stream, "  %-8s%s\n", command->name, command->summary);
    fputs("\nExit status: 0 good, 1 a problem was found, 2 wrong usage.\n", stream);
    return status;
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0)
        return print_usage(stderr, EXIT_USAGE);
    if (strcmp(argv[0], "help") == 0 && argc > 1 && argv[1][0] != '-' && strcmp(argv[1], "help") != 0) {
        argv[0] = argv[1];
        argv[1] = "--help";
    }
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 || strcmp(argv[0], "help") == 0)
        return print_usage(stdout, EXIT_GOOD);
    if (strcmp(argv[0], "--version") == 0) {
        printf("transportctl %s\n", tp_version());
        return EXIT_GOOD;
    }
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(command->name, argv[0]) == 0) {
            snprintf(program, sizeof program, "transportctl %s", command->name);
            return command->run(argc, argv);
        }
    }
    command_failed("there is no command \"%s\"", argv[0]);
    return print_usage(stderr, EXIT_USAGE);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        return command_failed("the output could not be written: %m");
    return status;
}
