#!/bin/sh
# Reproduces {{ kind }} on an MCP server ({{ protocol }}). Written by mcp-crosstalk; needs curl 7.55 or later.
#
#   sh THIS_FILE [URL]
#
# Each round prints what every caller asked, what it got, and what the same call then answers alone if that differs.
# ROUNDS and TIMEOUT (seconds) can be set. It exits 1 if a caller plainly got another's answer, and 2 if it cannot run.
set -u

url={{ url }}
url=${1:-$url}
rounds=${ROUNDS:-{{ rounds }}}
timeout=${TIMEOUT:-5}
: "${url:?give the URL of the server as the first argument}"
{%- for (_, variable) in headers %}
: "${ {{- variable }}:?set it to the value of that header}"
{%- endfor %}
{%- for identity in sessions.values().flatten() %}
: "${ {{- identity }}:?set it to the credential of that identity, such as Bearer TOKEN}"
{%- endfor %}

case $url in *://localhost[:/]* | *://127.0.0.1[:/]* | *://\[::1\]*) export no_proxy='*' ;; esac
work=$(mktemp -d) || exit 2
trap 'close_all; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# Some servers send /mcp to /mcp/. No other redirect is followed, since it could carry credentials elsewhere.
moved=$(curl -q -s --globoff --proto =http,https --max-time "$timeout" -X OPTIONS -o /dev/null -w '%{redirect_url}' --url "$url")
case $moved in "$url/" | "${url%/}") url=$moved ;; esac

fail() {
  printf '%s\n' "$1" | inert >&2
  exit 2
}

# Drops control characters, so that a server cannot drive this terminal.
inert() {
  LC_ALL=C tr -d '\000-\011\013-\037\177' | LC_ALL=C sed "s/$(printf '\302')[$(printf '\200-\237')]//g"
}

# Reduces a JSON or SSE reply to its messages, one to a line.
messages() {
  { inert; echo; } | LC_ALL=C sed -e '/^event:/d' -e '/^id:/d' -e '/^retry:/d' -e '/^:/d' -e 's/^data: *//' -e '/^$/d'
}

# Usage: post SESSION [CURL OPTION...] <BODY
post() {
  from=$1
  shift
  curl -q -sS -N --globoff --proto =http,https --max-time "$timeout" -H "@$work/headers.$from" \
    -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
    --data-binary @- "$@" --url {% if sse %}"$(cat "$work/endpoint.$from")"{% else %}"$url"{% endif %} 2>&1
}
{%- if modern %}

# The form that a mirrored header takes when its value is not plain ASCII.
# shellcheck disable=SC2317,SC2329
wrapped() {
  printf '=?base64?%s?=' "$(printf %b "$1" | base64 | tr -d '\n')"
}
{%- endif %}
{%- if sse || listen %}

# Usage: listen SESSION
listen() {
  : >"$work/stream.$1"
  curl -q -s -N --globoff --proto =http,https -H "@$work/headers.$1" -H 'Accept: text/event-stream' \
    --url "$url" >>"$work/stream.$1" &
  echo $! >"$work/listener.$1"
}
{%- endif %}
{%- if sse %}

# Usage: await SESSION PATTERN
await() {
  tries=$((timeout * 20))
  until grep -Eq "$2" "$work/stream.$1"; do
    [ $((tries -= 1)) -gt 0 ] || return 1
    sleep 0.05
  done
}
{%- endif %}

# Usage: open SESSION [CREDENTIAL]
open() {
  # Headers go in a private file, since any user can read a command line.
  {
    {%- for (name, variable) in headers %}
    printf '%s: %s\n' {{ name }} "${{ variable }}"
    {%- endfor %}
    [ $# -lt 2 ] || printf '%s: %s\n' "${IDENTITY_HEADER:-Authorization}" "$2"
    {%- if modern %}
    echo 'MCP-Protocol-Version: {{ protocol }}'
    {%- endif %}
  } >"$work/headers.$1"
  {%- if sse %}
  listen "$1"
  await "$1" '^data:' || fail "$url named no endpoint"
  endpoint=$(messages <"$work/stream.$1" | sed 1q)
  origin=$(printf '%s\n' "$url" | sed 's|^\([^/]*//[^/?]*\).*|\1|')
  base=${url%%\?*}
  case $endpoint in
    "$origin"/*) ;;
    /*) endpoint=$origin$endpoint ;;
    \?*) endpoint=$base$endpoint ;;
    http://* | https://*) fail "the endpoint $endpoint is on another origin" ;;
    *) [ "$base" = "$origin" ] && endpoint=$origin/$endpoint || endpoint=${base%/*}/$endpoint ;;
  esac
  printf %s "$endpoint" >"$work/endpoint.$1"
  {%- endif %}
  {%- if !modern %}
  hello='{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"{{ protocol }}",'
  hello=$hello'"capabilities":{},"clientInfo":{"name":"curl","version":"1"}}}'
  reply=$(printf %s "$hello" | post "$1" --fail -D "$work/head") || fail "initialize failed: $reply"
  {%- if sse %}
  await "$1" '"protocolVersion"' || fail 'initialize got no answer'
  {%- else %}
  case $reply in *'"protocolVersion"'*) ;; *) fail "initialize got $(sed 1q "$work/head") $reply" ;; esac
  grep -i '^mcp-session-id:' "$work/head" | tr -d '\r' >>"$work/headers.$1"
  {%- endif %}
  {%- if protocol >= Revision::Jun2025 %}
  echo 'MCP-Protocol-Version: {{ protocol }}' >>"$work/headers.$1"
  {%- endif %}
  printf %s '{"jsonrpc":"2.0","method":"notifications/initialized"}' | post "$1" >/dev/null
  {%- if sse %}
  : >"$work/stream.$1"
  {%- else if listen %}
  listen "$1"
  {%- endif %}
  {%- endif %}
}

open_all() {
  {%- for (session, identity) in sessions %}
  open {{ session }}{% if let Some(variable) = identity %} "${{ variable }}"{% endif %}
  {%- endfor %}
}

close_all() {
  for file in "$work"/listener.*; do
    [ -f "$file" ] && kill "$(cat "$file")" 2>/dev/null
  done
  for file in "$work"/headers.*; do
    grep -qis '^mcp-session-id:' "$file" &&
      curl -q -s --globoff --proto =http,https --max-time "$timeout" -X DELETE -H "@$file" --url "$url" >/dev/null
  done
  rm -f "$work"/listener.* "$work"/headers.*
}

# Usage: send NUMBER SESSION ID WAIT LABEL MESSAGE [CURL OPTION...]
send() {
  reply=$work/$pass.$1 session=$2 id=$3 wait=$4 message=$6
  if [ "$pass" = got ]; then printf '  call %s, session %s, id %s: %s\n' "$1" "$2" "$3" "$5" >"$work/asked.$1"; else wait=0; fi
  shift 6
  # curl starts during the wait, so that its start-up does not spread the calls out.
  { sleep "$wait"; printf '{"jsonrpc":"2.0","id":%s,%s}' "$id" "$message"; } | post "$session" "$@" | messages >"$reply"
  {%- if sse %}
  if await "$session" "\"id\": ?${id}[,}]"; then
    messages <"$work/stream.$session" | grep -E "\"id\": ?${id}[,}]" >"$reply"
  else
    echo 'no answer on its stream' >>"$reply"
  fi
  {%- endif %}
  [ -s "$reply" ] || echo nothing >"$reply"
}

call() {
  {%- if serial %}
  send "$@"
  {%- else %}
  send "$@" &
  if [ "$pass" = got ]; then running="$running $!"; else wait $!; fi
  {%- endif %}
}

calls() {
  {%- for call in calls %}
  marker=${prefix}c{{ loop.index }}x
  call {{ loop.index }} {{ call.session }} $((first + {{ call.id_offset }})) {{ call.wait }} {{ call.label }} \
    {{ call.body }}
    {%- for header in call.headers %} \
    -H {{ header }}
    {%- endfor %}
  {%- endfor %}
  first=$((first + {{ calls.len() }}))
}

# Usage: answer FILE. Its last message, without the id.
answer() {
  LC_ALL=C sed -n '$s/"id": *[0-9]*//p' "$work/$1"
}

# Usage: pieces FILE. The fields and words of its last message, one to a line, that are too long to match by chance.
pieces() {
  answer "$1" | LC_ALL=C sed 's/\\[nrt]/ /g; s/\\//g; s/": */":/g' | LC_ALL=C tr -s ',{}[] ' '\n' |
    FIELD={{ field }} LC_ALL=C awk '{ value = $0; sub(/^".*":/, "", value) }
      length(value) > 6 || index($0, "\"" ENVIRON["FIELD"] "\":") == 1' >"$work/pieces.$1"
}

# Usage: borrowed NUMBER OTHER. A piece that the one got, which the other has each time alone and it has not.
borrowed() {
  for file in "got.$1" "alone.$1" "again.$1" "alone.$2" "again.$2"; do pieces "$file"; done
  (
    cd "$work" && export LC_ALL=C &&
      grep -xFf "pieces.alone.$2" "pieces.got.$1" | grep -xFf "pieces.again.$2" |
      grep -vxF -f "pieces.alone.$1" -f "pieces.again.$1" | sed 1q
  )
}

# Usage: show NUMBER
show() {
  cat "$work/asked.$1"
  LC_ALL=C sed 's/^/    got   /' "$work/got.$1"
  got=$(answer "got.$1")
  [ "$got" != "$(answer "alone.$1")" ] || return 0
  LC_ALL=C sed -n '$s/^/    alone /p' "$work/alone.$1"
  for other in $numbers; do
    [ "$other" != "$1" ] || continue
    theirs=${prefix}c${other}x
    if [ -n "$got" ] && [ "$got" = "$(answer "alone.$other")" ]; then
      echo "    CROSSED: it got the answer to call $other"
    elif grep -q "$theirs" "$work/got.$1" && ! grep -q "$theirs" "$work/alone.$1"; then
      echo "    CROSSED: it got the marker of call $other"
    elif piece=$(borrowed "$1" "$other") && [ -n "$piece" ]; then
      printf '    CROSSED: it got %s from call %s\n' "$piece" "$other"
    else
      continue
    fi
    crossed=1
  done
}

numbers='{% for _ in calls %}{{ loop.index }}{% if !loop.last %} {% endif %}{% endfor %}'
round=0 first=1 crossed_rounds=0
{%- if !per_call %}
open_all
{%- endif %}
while [ $((round += 1)) -le "$rounds" ]; do
  {%- if per_call %}
  open_all
  first=1
  {%- endif %}
  prefix=m$$r$round crossed=0 pass=got
  {%- if serial %}
  calls
  {%- else %}
  running=
  calls
  for job in $running; do wait "$job"; done
  {%- endif %}
  {%- if sse || listen %}
  cat "$work"/got.* >"$work/answers"
  for stream in "$work"/stream.*; do
    messages <"$stream" | grep -vxFf "$work/answers" | LC_ALL=C sed "s/^/  session ${stream##*.} also heard /"
  done >"$work/heard"
  {%- endif %}
  for pass in alone again; do calls; done

  echo "round $round"
  for number in $numbers; do show "$number"; done
  {%- if sse || listen %}
  cat "$work/heard"
  for stream in "$work"/stream.*; do : >"$stream"; done
  {%- endif %}
  crossed_rounds=$((crossed_rounds + crossed))
  {%- if per_call %}
  close_all
  {%- endif %}
done
echo "$crossed_rounds of $rounds rounds plainly crossed. Other faults show only in the lines above."
[ "$crossed_rounds" -eq 0 ]
