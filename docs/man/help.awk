# Turns one command's --help, already escaped, into roff.
/^$/ { print ".PP"; in_usage = 0; next }
sub(/^Usage: /, "") { in_usage = 1 }
in_usage { sub(/^ +/, ""); print "\\fB" $0 "\\fR\n.br"; next }
match($0, /^  \\-[^ ]+( [^ ]+)?/) { print ".TP\n\\fB" substr($0, 3, RLENGTH - 2) "\\fR"; $0 = substr($0, RLENGTH + 1) }
{ sub(/^ +/, ""); print }
