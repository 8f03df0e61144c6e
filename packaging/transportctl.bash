# shellcheck shell=bash
# Bash completion for transportctl. Commands and options come from its own help, so they cannot fall behind.

_transportctl() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 command=${COMP_WORDS[1]} choices='' place
    for ((place = 2; place < COMP_CWORD; place++)); do
        if [[ ${COMP_WORDS[place]} == -- ]]; then
            declare -F _command_offset >/dev/null && _command_offset $((place + 1))
            return 0
        fi
    done
    if ((COMP_CWORD == 1)); then
        choices="--help --version $("$program" --help | awk '/^  [a-z]/ { print $1 }')"
    elif [[ $previous == --mpi ]]; then
        choices='openmpi4 openmpi5 mpich intel'
    elif [[ $previous == --format ]]; then
        choices='sh tcl lua mca'
    elif [[ $word == -* ]]; then
        choices="--help $("$program" "$command" --help 2>/dev/null |
            grep -E '^(Usage:| +--)' | grep -oE -- '--[a-z-]+' | sort -u)"
    elif [[ $command == verify && $previous != --@(rules|seed|watchdog) ]]; then
        choices='shm sockets verbs-cm verbs-ucm psm scif'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _transportctl transportctl
