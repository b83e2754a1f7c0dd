#compdef sonde
# Completion for zsh. sonde works out what fits; src/cli/completion.h describes its answer.

local -a lines whole partial
local line typed sonde=${(Q)words[1]/#\~\//$HOME/}
lines=("${(@f)$($sonde --complete "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" "${words[CURRENT+1,-1]}" 2>/dev/null)}")
typed=$lines[2]

# Pass over what leads up to the part that is being completed, such as "--event=" or "write,".
while (( ${#${(Q)PREFIX}} > $#typed )) && compset -p 1; do :; done

case $lines[1] in
  files) _files ;;
  folders) _files -/ ;;
  users) _users ;;
  pids) _pids ;;
  command*)
    compset -n $(( CURRENT - ${lines[1]#command } ))
    _normal
    ;;
  words)
    for line in $lines[3,-1]; do
      if [[ $line == *$'\t'* ]]; then
        whole+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}")
      elif [[ $line == *[:/=] ]]; then
        partial+=("${line//:/\\:}")
      else
        whole+=("${line//:/\\:}")
      fi
    done
    _describe 'sonde' whole -- partial -S ''
    ;;
  *) return 1 ;;
esac
