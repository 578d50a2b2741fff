# Usage: sweep SIGNAL PATTERN
# Signals each other process that has a variable, unique to this job, whose NAME=VALUE is PATTERN.
# That finds children which have left their process group. Fails if there was none.
sweep() {
  read -r rt_self rt_rest </proc/self/stat
  rt_found=1
  for rt_pid in $(LC_ALL=C grep -lszx -e "$2" /proc/[0-9]*/environ); do
    rt_pid=${rt_pid#/proc/}
    rt_pid=${rt_pid%/environ}
    if [ "$rt_pid" != "$rt_self" ] && kill -s "$1" "$rt_pid" 2>/dev/null; then rt_found=0; fi
  done
  return $rt_found
}

# Usage: exterminate PATTERN
# Repeats, because a process may fork while the list is being made.
exterminate() {
  for rt_round in 1 2 3 4 5 6 7 8; do sweep KILL "$1" || break; done
}

# Usage: kill_ranks_of CONTROL_DIRECTORY
# Only the directory's random last component is matched: TMPDIR must not be read as a pattern.
kill_ranks_of() {
  exterminate "RAGTAG_SEAT=.*/ragtag[.]${1##*/ragtag.}/[0-9]*"
}
