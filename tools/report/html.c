/* The report as one page, with no script and nothing to fetch. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/printable.h"
#include "report.h"

static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\"><title>libtransport report</title><style>\n"
    "body{font:15px/1.4 sans-serif;color:#222;background:#fff;max-width:62em;margin:2em auto;padding:0 1em}\n"
    "h1,p,td{overflow-wrap:anywhere}h1{font-size:1.5em}h2{font-size:1.1em;margin:1.5em 0 .4em}p{margin:.2em "
    "0}\n"
    "table{border-collapse:collapse}th,td{padding:.2em .8em;text-align:left;border-bottom:1px solid #ddd}\n"
    "td.number{text-align:right;white-space:nowrap}svg{max-width:100%;height:auto;font-size:13px}\n"
    "</style></head><body>\n";

/* The picture, in pixels. */
enum {
    LEFT = 80,
    TOP = 50,
    SIDE = 640,
    LEGEND = 130,
    LEGEND_STEPS = 6,
    TICKS_MAX = 10,
    LABELLED_SIDE_MAX = 8
};

/* Every string from a file goes through here. */
static void write_element(FILE *page, const char *name, const char *attributes, const char *text)
{
    char *printable = strdup(text);
    fprintf(page, "<%s%s>", name, attributes);
    for (const char *byte = printable ? make_printable(printable) : ""; *byte; byte++) {
        if (strchr("<>&\"'", *byte))
            fprintf(page, "&#%d;", *byte);
        else
            fputc(*byte, page);
    }
    fprintf(page, "</%s>\n", name);
    free(printable);
}

static void write_table(FILE *page, const json_t *table)
{
    const json_t *rows = json_object_get(table, "rows");
    write_element(page, "h2", "", member(table, "title"));
    fputs("<table>\n", page);
    FOR_EACH (row, rows) {
        fputs("<tr>", page);
        FOR_EACH (cell, row) {
            const char *text = json_string_value(cell);
            write_element(page, row == json_array_get(rows, 0) ? "th" : "td",
                          *text >= '0' && *text <= '9' && strlen(text) < 21 ? " class=\"number\"" : "", text);
        }
        fputs("</tr>\n", page);
    }
    fputs("</table>\n", page);
}

/* ---- The traffic matrix ---- */

struct matrix {
    const json_t *rows;
    json_int_t size, ranks_per_cell;
    size_t side;
    double cell, least, most; /* a cell's width; the ends of the scale */
};

/* From 0 to 1, on a logarithmic scale. */
static double shade_of(const struct matrix *matrix, double bytes)
{
    return log(bytes / matrix->least) / log(matrix->most / matrix->least);
}

static void write_square(FILE *page, double x, double y, double side, double shade)
{
    fprintf(page, "<rect x=\"%.5g\" y=\"%.5g\" width=\"%.5g\" height=\"%.5g\" fill=\"hsl(215,75%%,%.0f%%)\">",
            x, y, side, side, 82 - 64 * shade);
}

static void write_ranks(FILE *page, const struct matrix *matrix, size_t cell)
{
    json_int_t first = (json_int_t)cell * matrix->ranks_per_cell,
               last = MIN(first + matrix->ranks_per_cell, matrix->size) - 1;
    fprintf(page, "%" JSON_INTEGER_FORMAT, first);
    if (last > first)
        fprintf(page, "-%" JSON_INTEGER_FORMAT, last);
}

static void write_cell(FILE *page, const struct matrix *matrix, size_t from, size_t to)
{
    json_int_t bytes = json_integer_value(json_array_get(json_array_get(matrix->rows, from), to));
    if (bytes == 0)
        return;
    double x = (double)to * matrix->cell, y = (double)from * matrix->cell,
           shade = shade_of(matrix, (double)bytes);
    write_square(page, x, y, matrix->cell, shade);
    fputs("<title>", page);
    write_ranks(page, matrix, from);
    fputs(" to ", page);
    write_ranks(page, matrix, to);
    fprintf(page, ": %s</title></rect>\n", BYTES(bytes));
    if (matrix->side <= LABELLED_SIDE_MAX)
        fprintf(page, "<text x=\"%.5g\" y=\"%.5g\" fill=\"%s\">%s</text>\n", x + matrix->cell / 2,
                y + matrix->cell / 2 + 4, shade > 0.4 ? "#fff" : "#000", BYTES(bytes));
}

static void write_axes(FILE *page, const struct matrix *matrix)
{
    json_int_t step = 1;
    for (int i = 0; matrix->size > step * TICKS_MAX; i++)
        step = i % 3 == 1 ? step * 5 / 2 : step * 2; /* 1, 2, 5, 10, ... */
    for (json_int_t rank = 0; rank < matrix->size; rank += step) {
        double at = ((double)rank + 0.5) / (double)matrix->ranks_per_cell * matrix->cell;
        fprintf(page,
                "<path d=\"M%.5g 0v-4M0 %.5gh-4\" stroke=\"#888\"/><text x=\"%.5g\" "
                "y=\"-8\">%" JSON_INTEGER_FORMAT
                "</text><text x=\"-8\" y=\"%.5g\" text-anchor=\"end\">%" JSON_INTEGER_FORMAT "</text>\n",
                at, at, at, rank, at + 4, rank);
    }
    double side = (double)matrix->side * matrix->cell;
    fprintf(page,
            "<rect width=\"%g\" height=\"%g\" fill=\"none\" stroke=\"#888\"/><text x=\"%g\" y=\"-32\">to "
            "rank</text>"
            "<text transform=\"rotate(-90)\" x=\"%g\" y=\"-62\">from rank</text>\n",
            side, side, side / 2, -side / 2);
}

static void write_legend(FILE *page, const struct matrix *matrix)
{
    double x = (double)matrix->side * matrix->cell + 20;
    for (int step = 0; step < LEGEND_STEPS; step++) {
        double shade = 1 - step / (LEGEND_STEPS - 1.0),
               bytes = matrix->least * pow(matrix->most / matrix->least, shade);
        write_square(page, x, 24.0 * step, 24, shade);
        fprintf(page, "</rect><text x=\"%g\" y=\"%d\" text-anchor=\"start\">%s</text>\n", x + 30,
                24 * step + 17, BYTES((json_int_t)MIN(bytes + 0.5, 0x1p62)));
    }
}

static void write_matrix(FILE *page, const json_t *job)
{
    const json_t *cells = json_object_get(job, "matrix"), *rows = json_object_get(cells, "bytes");
    struct matrix matrix = {rows, integer(job, "size"), integer(cells, "ranks_per_cell"),
                            json_array_size(rows), .least = INFINITY};
    FOR_EACH (row, rows) {
        FOR_EACH (cell, row) {
            double bytes = json_number_value(cell);
            matrix.least = bytes > 0 ? MIN(matrix.least, bytes) : matrix.least;
            matrix.most = MAX(matrix.most, bytes);
        }
    }
    if (matrix.most == 0)
        return;
    matrix.least = MIN(matrix.least, matrix.most / 10); /* or a few percent would span the whole scale */
    matrix.cell = MIN(floor((double)SIDE / (double)matrix.side), 100);
    int side = (int)matrix.cell * (int)matrix.side, width = LEFT + side + LEGEND,
        height = TOP + MAX(side, 150) + 2;
    fputs("<h2>Traffic matrix</h2><p>Bytes sent, on a logarithmic scale; white is none.", page);
    if (matrix.ranks_per_cell > 1)
        fprintf(page, " A cell sums %s by as many.", COUNTED(matrix.ranks_per_cell, "rank"));
    fprintf(page,
            "</p>\n<svg role=\"img\" aria-label=\"traffic matrix\" width=\"%d\" height=\"%d\" viewBox=\"%d "
            "%d %d %d\" "
            "text-anchor=\"middle\" shape-rendering=\"crispEdges\">\n",
            width, height, -LEFT, -TOP, width, height);
    for (size_t from = 0; from < matrix.side; from++) {
        for (size_t to = 0; to < matrix.side; to++)
            write_cell(page, &matrix, from, to);
    }
    write_axes(page, &matrix);
    write_legend(page, &matrix);
    fputs("</svg>\n", page);
}

void write_html(FILE *page, const json_t *report)
{
    fputs(HEAD, page);
    FOR_EACH (job, json_object_get(report, "jobs")) {
        json_t *sentences = job_sentences(job), *tables = job_tables(job);
        FOR_EACH (sentence, sentences)
            write_element(page, sentence == json_array_get(sentences, 0) ? "h1" : "p", "",
                          json_string_value(sentence));
        write_matrix(page, job);
        FOR_EACH (table, tables)
            write_table(page, table);
        json_decref(sentences);
        json_decref(tables);
    }
    const json_t *problems = json_object_get(report, "problems");
    if (json_array_size(problems) > 0)
        fputs("<h1>Files that were left out</h1>\n", page);
    FOR_EACH (problem, problems) {
        json_t *line = json_sprintf("%s: %s", member(problem, "file"), member(problem, "message"));
        write_element(page, "p", "", json_string_value(line));
        json_decref(line);
    }
    fputs("</body></html>\n", page);
}
