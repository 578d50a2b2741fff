# The launcher's stand-in on a node: POSIX sh, with coreutils, setsid, and GNU grep and find. It
# arrives on the login's stdin, after sweep.sh and before a call of `serve`. Its variables start with
# rt_, so that they meet none of the user's. Every process that it starts has RAGTAG_NODE in its
# environment.

# Writes a record. It is one write of less than PIPE_BUF bytes, so nothing can cut into it.
say() {
  printf '%s%s\n' "$rt_mark" "$*"
}

# Usage: say_pieces KIND BASE64
say_pieces() {
  for rt_piece in $2; do say "$1" "$rt_piece" || return; done
}

# Usage: receive FILE SIZE
# Appends the next SIZE bytes of stdin. After a failure they would be taken for orders.
receive() {
  dd bs="$2" count=1 iflag=fullblock status=none >>"$1" || exit
}

# Runs the script in $rt_desk/question while orders are still heard, and sends back its output.
ask() {
  {
    (. "$rt_desk/question") >"$rt_desk/answer" 2>&1
    rt_status=$?
    : >"$rt_desk/question"
    say_pieces answer "$(base64 -w 2000 <"$rt_desk/answer")"
    say answered $rt_status
  } &
}

# Usage: inspect PROGRAM
# Prints what decides whether it can run here. The caller may have changed PATH.
inspect() {
  rt_file=$1
  case $1 in */*) ;; *)
    rt_file=
    IFS=:
    for rt_folder in $PATH; do
      rt_try=${rt_folder:-.}/$1
      if [ -z "$rt_file" ] && [ -f "$rt_try" ] && [ -x "$rt_try" ]; then rt_file=$rt_try; fi
    done
    unset IFS
  esac
  PATH=$rt_path
  if [ ! -e "$rt_file" ]; then echo missing; return; fi
  if [ ! -f "$rt_file" ] || [ ! -x "$rt_file" ]; then echo inert; return; fi
  case $rt_file in /bin/* | /usr/bin/*) return; esac
  echo header $(od -An -v -tu1 -N20 <"$rt_file")
  echo emulators /proc/sys/fs/binfmt_misc/*
  LC_ALL=C ldd "$rt_file" 2>&1
}

# Usage: say_end RANK. Once clean_up has begun, a stream ends because its writer was killed.
say_end() {
  [ ! -p "$rt_desk/notes" ] || say end "$1"
}

# Usage: pass_plain RANK. One rank's output travels as it is, between the records.
pass_plain() {
  say plain "$1"
  cat
  say_end "$1"
}

# Usage: pass_framed RANK FIFO. That of a host's other ranks travels inside records.
# The first dd waits for bytes, and the second takes more for as long as any are ready.
pass_framed() {
  while
    { dd bs=65536 count=1; dd bs=65536 if="$2" iflag=nonblock; } 2>/dev/null | base64 -w 4000 |
      grep --line-buffered --label="${rt_mark}output $1 " -H ''
  do :; done
  say_end "$1"
}

# Usage: pass_output plain|framed RANK
pass_output() {
  "pass_$1" "$2" "$rt_desk/$2.out" <"$rt_desk/$2.out" &
  "pass_$1" "$2" "$rt_desk/$2.err" <"$rt_desk/$2.err" >&2 &
}

pass_notes() {
  while read -r rt_note; do say "$rt_note"; done <>"$rt_desk/notes" &
}

# Feeds rank 0 one chunk at a time, so that a rank which does not read cannot hold up orders.
pass_input() {
  while say hungry && read -r rt_next && [ "$rt_next" = more ]; do
    cat "$rt_desk/chunk" >&3 2>/dev/null || break
    : >"$rt_desk/chunk"
  done <>"$rt_desk/feed" 3>"$rt_desk/input" &
}

# Usage: run_rank RANK STDIN PROGRAM [ARGS]...
# The rank leads a session, and so a process group that holds its children.
run_rank() {
  rt_rank=$1 rt_stdin=$2 rt_seat=$rt_desk/$1
  shift 2
  # A rank whose wrapper has dropped its variables finds the job through this descriptor. It is
  # write-only, so that opening it waits for pass_notes and the exit status cannot be lost.
  exec 9>"$rt_desk/notes"
  RAGTAG_SEAT=$rt_seat "$rt_setsid" "$@" >"$rt_seat.out" 2>"$rt_seat.err" <"$rt_stdin" 9>&- &
  echo $! running >"$rt_seat.pid"
  wait $! 2>/dev/null
  rt_status=$?
  echo $! ended >"$rt_seat.pid"
  if [ $rt_status -gt 128 ] && [ $rt_status -lt 160 ]; then
    echo killed "$rt_rank" $((rt_status - 128))
  else
    echo exited "$rt_rank" $rt_status
  fi >"$rt_desk/notes"
  # Once the group is empty its id can be reused, and must not be signalled any more.
  PATH=$rt_path
  while kill -s 0 -- "-$!" 2>/dev/null && sleep 0.1; do :; done
  : >"$rt_seat.pid"
}

# Usage: announce FILE BYTE RANK...
announce() {
  mv -f "$rt_desk/draft" "$rt_desk/$1"
  rt_byte=$2
  shift 2
  for rt_rank; do printf %s "$rt_byte" 1<>"$rt_desk/$rt_rank"; done
}

# Usage: signal_groups SIGNAL
# An id is not reused while its group lives, so a process with an ended rank's id is a stranger.
signal_groups() {
  for rt_file in "$rt_desk"/*.pid; do
    read -r rt_pid rt_state <"$rt_file" || continue
    if [ "$rt_state" = running ] || [ ! -e "/proc/$rt_pid" ]; then kill -s "$1" -- "-$rt_pid"; fi
  done 2>/dev/null
}

kill_ranks() {
  signal_groups KILL
  kill_ranks_of "$rt_desk"
}

# Usage: list_job_files JOB_DIRECTORY
# Prints an entry for each file, which changes if the file does. Directories sort before files.
list_job_files() {
  find "$1" "$1.programs" -type d -printf '0 %m 0 0 %p\0' -o -printf '%C@ %m %i %s %p\0'
}

# Removes all from the job's directory that the ranks did not create or change, and reports the rest.
prune_job_directory() {
  [ -e "$rt_desk/job" ] && read -r rt_state rt_job <"$rt_desk/job" || return
  rt_job=$rt_cache/work/$rt_job
  say pruning
  if [ "$rt_state" = staging ] ||
    { list_job_files "$rt_job" >"$rt_desk/after" && cmp -s "$rt_desk/before" "$rt_desk/after"; }
  then
    rm -rf "$rt_job" "$rt_job.programs"
  else
    # The entries that are in both lists, with each directory after its content.
    LC_ALL=C sort -zr "$rt_desk/before" "$rt_desk/after" | LC_ALL=C uniq -zd |
      cut -zd ' ' -f 5- | xargs -0 rm -df
  fi
  for rt_directory in "$rt_job" "$rt_job.programs"; do
    [ ! -d "$rt_directory" ] || say kept "$rt_directory"
  done
}

clean_up() {
  trap '' HUP PIPE TERM
  # These deaths are not the ranks' own, and must not be reported as such.
  rm -f "$rt_desk/notes"
  signal_groups KILL
  exterminate "RAGTAG_NODE=$RAGTAG_NODE"
  prune_job_directory 2>/dev/null
  rm -rf "$rt_desk" "$rt_cache/partial.$RAGTAG_NODE"
}

# Usage: watch_launcher SECONDS
# A cut link gives no end of file, so eight periods without an order end the job.
watch_launcher() {
  rt_silent=0
  while [ $rt_silent -lt 8 ]; do
    sleep "$1"
    rt_silent=$((rt_silent + 1))
    # A long job's files must not look abandoned to whatever tidies /tmp.
    touch -c "$rt_desk"/*
    if rm "$rt_desk/heard"; then rt_silent=0; fi
  done
  clean_up
}

# Usage: serve MARK SECONDS
# MARK starts each record, and SECONDS is the time between heartbeats. An order is a line of shell.
serve() {
  rt_mark=$(printf '\036')$1
  rt_path=$PATH
  rt_cache=${XDG_CACHE_HOME:-$HOME/.cache}/ragtag
  rt_setsid=$(command -v setsid) || { echo "setsid is not installed" >&2; exit 1; }
  # No signal may come between the folder and its trap, or cut the cleaning up short.
  trap '' HUP PIPE TERM
  rt_desk=$(mktemp -d "${TMPDIR:-/tmp}/ragtag.XXXXXXXXXX") || exit
  trap clean_up EXIT
  trap 'clean_up; trap - EXIT; exit' HUP PIPE TERM
  say ready "$(uname -m)"
  watch_launcher "$2" >/dev/null 2>&1 &
  while sleep "$2"; do say beat; done &
  while read -r rt_order; do
    # The file is empty, so that a full disk does not look like a cut link.
    true >"$rt_desk/heard"
    eval "$rt_order"
  done
  exit 0
}
