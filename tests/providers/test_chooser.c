/* <transport/chooser.h>, on made-up timings. */
#include <transport/chooser.h>

#include "tests/support/support.h"

enum { SLOW = 3000, FAST = 1000, LENGTH = 1000, LONGEST_RUN = 512 };

static const tp_choice CHOICE = {
    .names = {"push", "fetch"}, .trial = 1, .shortest_run = 8, .longest_run = LONGEST_RUN};

/* Returns how often the second method was taken. */
static int choose_often(tp_choice *choice, tp_chooser *chooser, int times, uint64_t first_ns,
                        uint64_t second_ns)
{
    int seconds = 0;
    while (times--) {
        unsigned method = tp_choose(choice, chooser, 1);
        tp_cost_update(&chooser->cost[method], method ? second_ns : first_ns, LENGTH);
        seconds += (int)method;
    }
    return seconds;
}

static void the_loser_is_retried_seldom_and_can_win_again(void **state)
{
    tp_choice choice = CHOICE;
    tp_chooser chooser = {0};
    (void)state;
    assert_in_range(choose_often(&choice, &chooser, 10000, SLOW, FAST), 9970, 9990);
    choose_often(&choice, &chooser, 3 * LONGEST_RUN, FAST / 2, FAST);
    assert_in_range(choose_often(&choice, &chooser, 10000, FAST / 2, FAST), 10, 30);
}

static void one_long_delay_does_not_unseat_the_winner(void **state)
{
    tp_choice choice = CHOICE;
    tp_chooser chooser = {0};
    (void)state;
    choose_often(&choice, &chooser, 100, SLOW, FAST);
    tp_cost_update(&chooser.cost[1], UINT64_C(60000000000), LENGTH);
    assert_int_equal(tp_chooser_best(&chooser), 1);
}

static void a_setting_fixes_the_choice_and_all_are_counted(void **state)
{
    tp_choice choice = CHOICE;
    tp_chooser chooser = {0};
    char text[64];
    (void)state;
    assert_false(tp_choice_describe(&choice, text, sizeof text));
    tp_choice_fix(&choice, "Push");
    assert_int_equal(choose_often(&choice, &chooser, 100, SLOW, FAST), 0);
    tp_choice_fix(&choice, "auto");
    assert_int_equal(choose_often(&choice, &chooser, 10, SLOW, FAST), 9);
    assert_true(tp_choice_describe(&choice, text, sizeof text));
    assert_string_equal(text, "push 101, fetch 9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_loser_is_retried_seldom_and_can_win_again),
        cmocka_unit_test(one_long_delay_does_not_unseat_the_winner),
        cmocka_unit_test(a_setting_fixes_the_choice_and_all_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
