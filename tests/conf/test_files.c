/* How site files read, however they were saved or typed, and what a malformed line is told. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <transport.h>

#include "tests/support/bare_host.h"

#define DAT "ib u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 "
#define GOOD DAT "\"mlx5_0 1\" \"\""

/* One line for each fact. */
static char facts[1 << 17];
static unsigned entry_count, problem_count;

static const char *or_dash(const char *text)
{
    return text ? text : "-";
}

static void note(const tp_fact *fact, void *stream)
{
    entry_count += fact->kind == TP_FACT_ENTRY;
    problem_count += fact->kind == TP_FACT_PROBLEM;
    if (fact->kind == TP_FACT_ENTRY)
        fprintf(stream, "%u %s %s %s %d\n", fact->line, fact->name, or_dash(fact->provider),
                or_dash(fact->device), fact->port);
    else if (fact->kind == TP_FACT_SETTING)
        fprintf(stream, "%u %s=%s\n", fact->line, fact->name, fact->value);
    else if (fact->kind == TP_FACT_PROBLEM)
        fprintf(stream, "%u problem: %s\n", fact->line, fact->message);
}

static const char *check_path(const char *path)
{
    entry_count = problem_count = 0;
    facts[0] = '\0';
    FILE *stream = fmemopen(facts, sizeof facts, "w");
    int status = tp_check_file(path, note, stream);
    fclose(stream);
    assert_int_equal(status, problem_count ? TP_ERR_CONFIG : TP_OK);
    return facts;
}

static const char *check(const char *text)
{
    write_file("site.conf", text);
    return check_path("site.conf");
}

static void each_shape_of_line_reads(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 \"ib0 0\" \"\"", "1 a verbs-cm ib0 0\n"},
        {"a u2.0 threadsafe nondefault libdaplofa.so.2 dapl.2.0 \"mic0:ib 1\" \"\"",
         "1 a verbs-cm mic0:ib 1\n"},
        {"a u1.2 nonthreadsafe default libdaplscm.so.1 dapl.1.2 \"qib0 0x2\" \"\"", "1 a verbs-ucm qib0 2\n"},
        {"a u2.0 nonthreadsafe defaults libdaploscm.so dapl.2.0 \"qib0 010\" \"\"", "1 a verbs-ucm qib0 8\n"},
        {"a#b u2.0 nonthreadsafe default /o.1/.libs/libdaplomcm.so.2 dapl.2.0 \"d 1\" \"\"",
         "1 a#b verbs-ucm d 1\n"},
        {"\"a \\\"b\\n\" u2.0 nonthreadsafe default vendor.so.1 ACME.1.0 \" \" \"driver=x\"",
         "1 a \"bn - - -1\n"},
        {"a u2.0 nonthreadsafe default libtransport-mine.so mine.1.0 \"dev 3\" \"\"", "1 a mine dev 3\n"},
        {"psm 1.1 /opt/mpi/libtmip_psm.so \" \" # a comment", "1 psm psm - -1\n"},
        {"psm2 1.3 libtmip_psm2.so \" \"", "1 psm2 psm - -1\n"},
        {"mx 1.0 libtmip_mx.so \" \"", "1 mx - - -1\n"},
        {"fast 1.0 libtransport-verbs-ucm.so \"device=mlx5_0 port=1\"", "1 fast verbs-ucm mlx5_0 1\n"},
        {"fast 1.0 libtransport-verbs-ucm.so port=2 device=mlx5_0", "1 fast verbs-ucm mlx5_0 2\n"},
        {"fast 1.0 libtransport-verbs-ucm.so \"mlx5_0 1\"", "1 fast verbs-ucm mlx5_0 1\n"},
        {"mine 1.0 /opt/libtransport-mine.so.2 \"colour=red device=x\"", "1 mine mine x -1\n"},
        {"not 1.0 libtransport-mine.so.bak \"\"", "1 not - - -1\n"},
        {"TRANSPORT_PORT_RANGE=40000-40999", "1 TRANSPORT_PORT_RANGE=40000-40999\n"},
        {" export transport_log = \"INFO\" # why", "1 TRANSPORT_LOG=INFO\n"},
        {"TRANSPORT_PROVIDERS=shm, sockets", "1 TRANSPORT_PROVIDERS=shm, sockets\n"},
        {"TRANSPORT_PROVIDERS=mine\nTRANSPORT_MINE_X=1",
         "1 TRANSPORT_PROVIDERS=mine\n2 TRANSPORT_MINE_X=1\n"},
        {"\n# only a comment\n \t\n", ""},
        {"", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(check(cases[i][0]), cases[i][1]);
}

static void a_line_as_people_type_it_reads_as_a_clean_one(void **state)
{
    (void)state;
    static const char *const lines[] = {
        GOOD "\r\n",
        GOOD "\r",
        GOOD "\r\r\n\x1a",
        "\xef\xbb\xbf" GOOD,
        GOOD "# caf\xe9 \x93\"",
        DAT "\"mlx5_0 1\"",
        DAT "\" mlx5_0\t 1 \"\"\"",
        DAT "mlx5_0 1",
        DAT "mlx5_0 1 \"\"",
        DAT "'mlx5_0 1' ''",
        DAT "\"mlx5_0\xc2\xa0"
            "1\"",
        "\t ib\tU2.0 \xc2\xa0NonThreadSafe DEFAULT libdaploucm.so.2 DAPL.2.0 \"mlx5_0 1\" \"\"  ",
        "\"ib\" \"u2.0\" \"nonthreadsafe\" \"default\" \"libdaploucm.so.2\" \"dapl.2.0\" \"mlx5_0 1\" \"\"",
    };
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++)
        assert_string_equal(check(lines[i]), "1 ib verbs-ucm mlx5_0 1\n");
}

static void a_malformed_line_gets_its_cause_and_spares_the_others(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"word", "too few fields"},
        {"ib u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0", "too few fields: this line has 6"},
        {GOOD " more", "too many fields: this line has 9"},
        {GOOD GOOD GOOD GOOD GOOD, "line ends (newlines) were lost"},
        {GOOD " " GOOD, "line ends (newlines) were lost"},
        {"psm 1.1 libtmip_psm.so \" \"psm2 1.3 libtmip_psm2.so \" \"", "line ends (newlines) were lost"},
        {DAT "\"mlx5_0 1 \"\"", "never closed"},
        {DAT "\"mlx5_0 1\\", "never closed"},
        {DAT "mlx5_0 1\" \"\"", "inside a field"},
        {DAT "\xe2\x80\x9cmlx5_0 1\xe2\x80\x9d", "typographic"},
        {DAT "\\", "does not continue a line"},
        {DAT "\"mlx5_0 one\" \"\"", "the port must be a number from 0 to 65535, not \"one\""},
        {DAT "\"mlx5_0 -1\" \"\"", "the port must be"},
        {DAT "\"mlx5_0 4294967297\" \"\"", "the port must be"},
        {DAT "\"mlx5_0 1 2\" \"\"", "\"2\" follows"},
        {"ib v2 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"ib0 0\" \"\"", "field 2 must be a version"},
        {"ib 2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"ib0 0\" \"\"", "as in u2.0"},
        {"ib u2.0 safe default libdaplofa.so.2 dapl.2.0 \"ib0 0\" \"\"", "field 3 must be"},
        {"ib u2.0 threadsafe defualt libdaplofa.so.2 dapl.2.0 \"ib0 0\" \"\"", "not \"defualt\""},
        {"ib u2.0 threadsafe default libdaplofa.so.2 \"ib0 0\" \"\"", "field 6 must be"},
        {"\"\" 1.0 libtmip_psm.so \" \"", "name must have"},
        {"psm 1.0 \" \"", "names no library"},
        {"fast 1.0 libtransport-verbs-cm.so \"devcie=ib0\"", "not \"devcie=ib0\""},
        {"TRANSPORT_PORT_RANGE=50-40", "FIRST-LAST"},
        {"TRANSPORT_PORT_RNAGE=40-50", "did you mean TRANSPORT_PORT_RANGE?"},
        {"TRANSPORT_CONF=/etc/other.conf", "set it in the environment"},
        {"TRANSPORT_DISABLE=1", "set it in the environment"},
        {"TRANSPORT_PROVIDERS=shm,psm2,elsewhere,sokets", "did you mean sockets?"},
        {"PATH=/bin", "PATH is not a setting"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[1024];
        snprintf(text, sizeof text, GOOD "\n%s\n" GOOD "\n", cases[i][0]);
        assert_contains(check(text), cases[i][1]);
        assert_contains(facts, "2 problem: ");
        assert_contains(facts, "1 ib verbs-ucm mlx5_0 1\n3 ib verbs-ucm mlx5_0 1\n");
        assert_int_equal(problem_count, 1);
    }
}

static void what_is_not_a_text_file_is_named(void **state)
{
    (void)state;
    write_bytes("wide", "\xff\xfe#\0\n\0a\0", 8);
    assert_string_equal(check_path("wide"),
                        "1 problem: the file's encoding is UTF-16 or UTF-32; save it as UTF-8\n");
    write_bytes("nul", GOOD "\0 more\n" GOOD, 2 * strlen(GOOD) + 7);
    assert_contains(check_path("nul"), "1 problem: the line holds a NUL byte");
    assert_int_equal(entry_count, 1);
    assert_contains(check_path("missing"), "No such file");
    assert_contains(check_path("."), "Is a directory");
    assert_contains(check_path("/dev/zero"), "the limit is 16 MiB");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_string_equal(check_path("pipe"), "");
}

static void the_limits_are_as_stated(void **state)
{
    (void)state;
    shell("printf '%%-65536s\\n%%-65537s\\n' 'a 1.0 b' 'a 1.0 b' > long");
    assert_string_equal(check_path("long"),
                        "2 problem: the line is too long: the limit is 65536 bytes\n1 a - - -1\n");
    shell("printf '%%0255d 1.0 b\\n%%0256d 1.0 b\\n' 1 2 > names");
    assert_contains(check_path("names"), "2 problem: an entry's name must have 1 to 255 bytes");
    assert_int_equal(entry_count, 1);
    shell("yes 'a 1.0 b' | head -n 100001 > many");
    assert_contains(check_path("many"), "100001 problem: too many entries and settings: the limit is 100000");
    assert_int_equal(entry_count, 100000);
    shell("yes word | head -n 5000 > junk");
    assert_contains(check_path("junk"), "1001 problem: too many problems");
    assert_int_equal(problem_count, 1001);
}

/* ---- Properties ---- */

static unsigned short seed[3];

static unsigned below(unsigned limit)
{
    return nrand48(seed) % limit;
}

#define ONE_OF(...)                                                                                          \
    ((const char *[]){__VA_ARGS__}[below(sizeof(const char *[]){__VA_ARGS__} / sizeof(char *))])

static void put_field(FILE *file, const char *text, bool any_case)
{
    bool needs_quotes = !*text || strpbrk(text, " \"#'");
    const char *quote = needs_quotes ? ONE_OF("\"", "'") : ONE_OF("", "", "\"", "'");
    fputs(quote, file);
    for (; *text; text++) {
        if (*quote && (*text == *quote || *text == '\\' || below(20) == 0))
            fputc('\\', file);
        fputc(any_case && *text >= 'a' && below(3) == 0 ? *text - 'a' + 'A' : *text, file);
    }
    fprintf(file, "%s%s", quote, ONE_OF(" ", " ", "\t", "   \t ", "\xc2\xa0"));
}

/* Writes an entry in a random spelling, and the fact that it must give. */
static void put_entry(FILE *file, FILE *expected, unsigned line)
{
    const char *name = ONE_OF("ofa-v2-ib0", "x", "a b", "it's", "#1", "a\"b", "a\\b", "caf\xc3\xa9");
    const char *device = ONE_OF("mlx5_0", "ib0", "10.1.2.3", "mic0:ib");
    unsigned port = below(300), shape = below(3);
    char arguments[64];
    put_field(file, name, false);
    if (shape == 2) {
        put_field(file, "1.0", false);
        put_field(file, ONE_OF("libtransport-verbs-cm.so", "/a b/libtransport-verbs-cm.so"), false);
        snprintf(arguments, sizeof arguments, "%s=%s port=%u", ONE_OF("device", "DEVICE"), device, port);
    } else {
        put_field(file, ONE_OF("u1.2", "u2.0"), true);
        put_field(file, ONE_OF("threadsafe", "nonthreadsafe"), true);
        put_field(file, ONE_OF("default", "nondefault"), true);
        put_field(file,
                  shape ? ONE_OF("libdaplcma.so.1", "/usr/lib64/libdaplofa.so.2")
                        : ONE_OF("libdaploucm.so.2", "libdaplscm.so.1", "libdaplomcm.so"),
                  false);
        put_field(file, "dapl.2.0", true);
        snprintf(arguments, sizeof arguments, below(2) ? "%s %u" : "%s  0x%x", device, port);
    }
    put_field(file, arguments, false);
    if (shape != 2 && below(2))
        put_field(file, ONE_OF("", "driver_name=x"), false);
    fprintf(expected, "%u %s %s %s %u\n", line, name, shape ? "verbs-cm" : "verbs-ucm", device, port);
}

static void any_spelling_gives_the_same_entries_and_damage_stays_on_its_line(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 1500; round++) {
        static char text[8192], expected[4096];
        seed[0] = seed[2] = round;
        seed[1] = 0;
        expected[0] = '\0';
        FILE *file = fmemopen(text, sizeof text, "w"), *model = fmemopen(expected, sizeof expected, "w");
        const char *line_end = ONE_OF("\n", "\r\n", "\r");
        fputs(ONE_OF("", "\xef\xbb\xbf"), file);
        for (unsigned line = 1, lines = 1 + below(20); line <= lines; line++) {
            fputs(ONE_OF("", "", " ", "\t  "), file);
            if (below(4))
                put_entry(file, model, line);
            fprintf(file, "%s%s", ONE_OF("", "", "#", "# \"caf\xe9\\", "# a 1.0 b"),
                    line < lines || below(2) ? line_end : " ");
        }
        fclose(file);
        fclose(model);
        assert_string_equal(check(text), expected);

        unsigned entries = entry_count;
        char *victim = &text[below(strlen(text))], damage = (char)(1 + below(255));
        if (strchr("\r\n", *victim) || strchr("\r\n", damage))
            continue;
        *victim = damage;
        check(text);
        assert_in_range(entry_count + 1, entries, entries + 2);
        assert_in_range(problem_count, 0, 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(each_shape_of_line_reads),
        host_test(a_line_as_people_type_it_reads_as_a_clean_one),
        host_test(a_malformed_line_gets_its_cause_and_spares_the_others),
        host_test(what_is_not_a_text_file_is_named),
        host_test(the_limits_are_as_stated),
        host_test(any_spelling_gives_the_same_entries_and_damage_stays_on_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
