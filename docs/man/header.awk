# Turns <transport.h>, already escaped, into roff: each declaration, then the comment that stood above it.

# Writes the lines gathered since the last blank one.
function flush() {
    if (code != "")
        printf ".PP\n.EX\n%s.EE\n", code
    if (prose != "")
        printf "%s\n%s", code == "" ? ".PP" : ".IP \"\" 4", prose
    code = prose = ""
}

function add_prose(line) {
    sub(/^(\/\*| \*) ?/, "", line)
    sub(/ *\*\/$/, "", line)
    if (sub(/^\\-\\-\\-\\- /, "", line)) {
        sub(/ \\-.*/, "", line)
        print ".SS " line
    } else if (line == "") {
        flush()
    } else if (match(line, /^  [^ ]+( [^ ]+)?  /)) {
        prose = prose ".TP\n.B " substr(line, 3, RLENGTH - 4) "\n"
        add_prose_words(substr(line, RLENGTH + 1))
    } else {
        add_prose_words(line)
    }
}

function add_prose_words(line) {
    sub(/^ +/, "", line)
    while (sub(/\\\(ga/, "\\fI", line))
        sub(/\\\(ga/, "\\fR", line)
    prose = prose line "\n"
}

/^\/\*/ { in_comment = 1 }
in_comment { add_prose($0); in_comment = !/\*\/$/; next }
/^#if/ && /__cplusplus/, /^#endif/ { next }
/^#(if|endif|include|define TRANSPORT_H)/ { next }
/^typedef enum tp_status/, /^}/ { next }
/^#define TP_STATUSES/ { prose = ""; print ".SS Statuses"; next }
/^    X\(/ {
    split($0, part, /[(,]/)
    split($0, quoted, /"/)
    print ".TP\n\\fB" part[2] "\\fR (" substr(part[3], 2) ")\n" quoted[2]
    next
}
/^$/ { flush(); next }
{ code = code $0 "\n" }
