# shellcheck shell=bash disable=SC2016
# A job that hangs on a mismatched tag (suite/hanging.c), as `transportctl status` and `report` show it.

# eventually FILTER ARGUMENT...: until transportctl's JSON satisfies the filter.
eventually() {
    local end=$((SECONDS + 60))
    until transportctl "$2" --json "${@:3}" >output 2>errors && jq -e "$1" output >/dev/null; do
        ((SECONDS < end)) || fail "never so: $1; $(cat errors job)"
        sleep 0.1
    done
}

# Waits for the job that was last started in the background.
await_hang() {
    local end=$((SECONDS + 60))
    until [[ -s pid.0 && -s pid.1 && -s pid.2 ]]; do
        if ((SECONDS >= end)) || ! kill -0 $!; then
            cp job output
            fail "the job did not start"
        fi
        sleep 0.05
    done
}

# Each rank has sent the next 100 messages of 1000 bytes times its rank plus one.
report_is_whole='.jobs | length == 1 and (.[0] | .size == 3 and .missing == [] and [.ranks[].rank] == [0, 1, 2] and
    all(.ranks[]; .closed | not) and [.busiest[:3][] | [.from, .to, (.bytes / 100000 | floor)]] == [[2, 0, 3], [1, 2, 2], [0, 1, 1]])'

# explains_hang COMMAND...: the command starts the three ranks, on this host. ALSO is a further filter for the status.
explains_hang() {
    TRANSPORT_REPORT=reports TRANSPORT_LOG=info timeout -k 5 100 "$@" >job 2>&1 </dev/null &
    local launcher=$! pids
    trap 'kill -KILL $(cat pid.? 2>&-) 2>/dev/null || true; wait; rm -rf "$TMPDIR"' EXIT
    await_hang
    mapfile -t pids < <(cat pid.2 pid.0 pid.1)
    eventually "${ALSO:-true}"' and any(.findings[]; test("4711")) and any(.waits[]; .name == "rank 2" and .in_collective) and
        any(.processes[1].probes[]; .rank == 0 and .tag == 9) and all(.processes[]; .state == "waiting") and
        any(.processes[2].unexpected[]; .rank == 1 and .tag == 5) and
        any(.processes[1].sends[]; .rank == 2 and .tag == 5)' status "${pids[@]}"
    exits 0 transportctl status "${pids[@]}"
    says '^  receive from rank 1, tag 4711, communicator 0, 40 B, age [0-9]'
    says '^  unexpected message from rank 1, tag 4712, communicator 0, 40 B, age [0-9]'
    says '^  receive from any peer, tag any, communicator [1-9][0-9]*, 16 B'
    says '^rank 0 waits for rank 1'
    says '^! rank 0 wants tag 4711, communicator 0 from rank 1, but what has come from rank 1 has tag 4712'
    exits 0 transportctl status "${pids[1]}"
    says '^  unexpected message from rank 1, tag 4712'

    eventually "$report_is_whole" report reports
    kill -KILL "${pids[@]}" 2>/dev/null || true # the launcher may be quicker
    wait "$launcher" || true
    rm pid.?
    eventually "$report_is_whole" report reports
    cp job output
    says '^libtransport\[[^ ]+ rank 0\] info: peer [^ ]+ \(rank 1, [0-9a-f]+\) via '
}
