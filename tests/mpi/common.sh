# shellcheck shell=bash
# What the scenario scripts share. Each runs in a folder of its own, and needs BUILD, the build tree.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
script=$(realpath "$0")
BUILD=$(realpath "${BUILD:?set BUILD to the build tree}")
PATH=$BUILD/bin:$BUILD/tests/bin:$PATH:/usr/sbin:/sbin
export BUILD OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# The system's Open MPI: 4 on Debian 12, and 5 on Debian 13. Their launchers take different settings.
OPENMPI_MAJOR=$(pkg-config --modversion ompi-c | cut -d. -f1)
export OPENMPI_MAJOR PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_hwloc_default_binding_policy=none
[ "$OPENMPI_MAJOR" != 4 ] || export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
cd "$TMPDIR"
# Input that never ends. MPICH's launcher dies of SIGPIPE if it passes on the end to a job that is already over.
silent_input=$TMPDIR/silent-input
mkfifo "$silent_input"

fail() {
    echo "FAILED: $*; the output was:" >&2
    cat output >&2
    exit 1
}

# exits STATUS COMMAND...: leaves both its streams in the file "output".
exits() {
    local status=0
    "${@:2}" >output 2>&1 <>"$silent_input" || status=$?
    [ "$status" = "$1" ] || fail "status $status, not $1, from: ${*:2}"
}

says() {
    grep -Eq -- "$1" output || fail "no line matches: $1"
}

# says_times COUNT PATTERN
says_times() {
    [ "$(grep -Ec -- "$2" output)" = "$1" ] || fail "not $1 lines match: $2"
}

went_only_via() {
    says "via $1"
    ! grep -Eo 'via [a-z-]+' output | grep -Evq "via ($1|self)" || fail "a route other than $1"
}

job() {
    transportctl run -- mpirun.openmpi "$@"
}

# with_nodes COUNT SCENARIO...: starts the scenario again beside that many nodes, unless they are there.
with_nodes() {
    if [ -z "${NODES:-}" ]; then
        "$here/../support/nodes" "$1" "$script" "${@:2}"
        exit
    fi
    unset PRTE_MCA_rmaps_default_mapping_policy # it would put every rank on the first node
    [ "$OPENMPI_MAJOR" != 4 ] || export OMPI_MCA_rtc=^hwloc
}

# with_slurm SCENARIO...: starts the scenario again on the login node of a Slurm cluster, unless it is there.
with_slurm() {
    if [ -z "${NODES:-}" ]; then
        if [ "$(cat /proc/self/setgroups)" != allow ]; then
            echo "Skipped: slurmd needs real root, to set a job's groups"
            exit 77
        fi
        "$here/../support/slurm" "$script" "$@"
        exit
    fi
}

# use_mpi NAME: sets `mpirun`, `suite`, `pmi` for srun --mpi, and `over_nodes`, a launch line for one rank on each
# node. NAME is debian, for the system's Open MPI, or a folder of PEERS.
# shellcheck disable=SC2034
use_mpi() {
    local root=${PEERS:-}/$1
    mpirun=$root/bin/mpiexec suite=mpi_suite_$1 pmi=pmi2
    unset I_MPI_ROOT LD_LIBRARY_PATH
    case $1 in
    debian) mpirun=$(command -v mpirun.openmpi) suite=mpi_suite ;;&
    debian | ompi5) pmi=pmix over_nodes=("$mpirun" --host "${NODES:-}") ;;
    mpich) over_nodes=("$mpirun" -launcher rsh -launcher-exec "${NODES_AGENT:-}" -iface switch -hosts "${NODES:-}") ;;
    impi)
        export I_MPI_ROOT=$root LD_LIBRARY_PATH=$root/lib
        over_nodes=("$mpirun" -bootstrap rsh -bootstrap-exec "${NODES_AGENT:-}" -iface switch -hosts "${NODES:-}" -ppn 1)
        ;;
    esac
}

# on_libtransport COMMAND..., on_stock COMMAND...: a job of mpi_suite passes, on that transport.
on_libtransport() {
    TRANSPORT_LOG=info exits 0 "$@"
    says '^passed '
    says ' via (shm|sockets)'
    says_times 0 'unable to open|bad prefix|component_path|^libtransport.* warn'
}

on_stock() {
    TRANSPORT_LOG=info exits 0 "$@"
    says '^passed '
    says_times 0 'libtransport|unable to open|bad prefix|component_path'
}

across_both_nodes() {
    says 'node1.* via sockets'
    says 'node2.* via sockets'
}

# slots COUNT: a --host list with that many slots on each node.
slots() {
    echo "${NODES//,/:$1,}:$1"
}
