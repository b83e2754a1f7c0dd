# shellcheck shell=bash
# Completion for bash. sonde works out what fits; src/cli/completion.h describes its answer.

# A launched command's words are completed as its own, where the package bash-completion is loaded.
_sonde_launched() {
    local back=$1 word=$2 rest=${COMP_LINE:0:COMP_POINT} i
    if ((back == 0)); then
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -- "$word")
    elif declare -F _command_offset >/dev/null; then
        # COMP_WORDS is split at colons and equals signs too, so count only the words that follow a blank.
        rest=${rest%"$word"}${COMP_WORDS[COMP_CWORD]}
        for ((i = COMP_CWORD; i > 0; i--)); do
            rest=${rest%"${COMP_WORDS[i]}"*}
            [[ $rest != *[[:blank:]] ]] || ((back-- > 0)) || break
        done
        _command_offset "$i"
    else
        compopt -o default
    fi
}

_sonde() {
    local before=${COMP_LINE:0:COMP_POINT} word=$2 lines typed candidate rest
    mapfile -t lines < <("${1/#\~\//$HOME/}" --complete "$before" "${COMP_LINE:COMP_POINT}" 2>/dev/null)
    typed=${lines[1]-}
    COMPREPLY=()
    case ${lines[0]-} in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
        command*) _sonde_launched "${lines[0]#command }" "$word" ;;
        users) mapfile -t -O 2 lines < <(compgen -u -- "$typed") ;;&
        pids) mapfile -t -O 2 lines < <(cd /proc && compgen -G "${typed}*" -X '*[!0-9]*') ;;&
        *)
            # Readline replaces only what follows its last word break or an open quote, so add to that.
            for candidate in "${lines[@]:2}"; do
                candidate=${candidate%%$'\t'*}
                rest=${candidate#"$typed"}
                [[ -z $rest || ${before%"$word"} == *[\'\"] ]] || printf -v rest %q "$rest"
                COMPREPLY+=("$word$rest")
            done
            [[ ${COMPREPLY[0]-} != *[:/=] ]] || compopt -o nospace
            ;;
    esac
}

complete -F _sonde sonde
