/* Where the log goes, and what it must not hold. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/echo.h"

static void log_with_stdout_captured(struct child *parent, void *echo)
{
    (void)parent;
    FILE *output = tmpfile();
    dup2(fileno(output), STDOUT_FILENO);
    capture_begin();
    const tp_card *card = &((struct echo *)echo)->card;
    tp_endpoint *endpoint = open_endpoint(SETTINGS("TRANSPORT_LOG=debug"));
    char own[TP_CARD_TEXT_SIZE], other[TP_CARD_TEXT_SIZE];
    tp_card_format(tp_endpoint_card(endpoint), own);
    tp_card_format(card, other);
    assert_echo(endpoint, add_peer(endpoint, card), 8);
    tp_close(endpoint);
    const char *log = capture_end();
    assert_contains(log, "via ");
    assert_false(strstr(log, own) || strstr(log, other));
    assert_int_equal(lseek(STDOUT_FILENO, 0, SEEK_END), 0);
}

static void the_log_keeps_off_stdout_and_holds_no_card(void **state)
{
    (void)state;
    struct echo echo = {0};
    echo_start(&echo);
    child_join(child_start(NULL, log_with_stdout_captured, &echo));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        on_shm_and_sockets(the_log_keeps_off_stdout_and_holds_no_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
