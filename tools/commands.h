/* The commands of transportctl. argv[0] is the command's name, and the result is the exit status. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

enum { EXIT_GOOD, EXIT_PROBLEM, EXIT_USAGE };

int command_info(int argc, char **argv);
int command_check(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_ping(int argc, char **argv);
int command_verify(int argc, char **argv);
int command_run(int argc, char **argv);
int command_mesh(int argc, char **argv);
int command_status(int argc, char **argv);
int command_report(int argc, char **argv);

/* Each writes "transportctl COMMAND: ..." on stderr, and returns EXIT_PROBLEM or EXIT_USAGE. */
int command_failed(const char *format, ...) __attribute__((format(printf, 1, 2)));
int command_misused(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Points to --help, once getopt_long() has named a wrong option, and returns EXIT_USAGE. */
int command_bad_option(void);

#endif
