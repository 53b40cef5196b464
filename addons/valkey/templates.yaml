# The settings that change without a restart. Each has a value, so that removing a parameter sets it back.
apiVersion: v1
kind: ConfigMap
metadata:
  name: valkey-live
  namespace: ballast-system
data:
  valkey.conf: |
    maxmemory {{ index .parameters "maxmemory" | default (div .MEMORY_BYTES 2) }}
    maxmemory-policy {{ index .parameters "maxmemory-policy" | default "noeviction" }}
    appendfsync {{ index .parameters "appendfsync" | default "everysec" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: valkey-startup
  namespace: ballast-system
data:
  valkey.conf: |
    cluster-node-timeout 5000
    repl-diskless-sync-delay 0
    {{- range $name, $value := .parameters }}
    {{- if not (has $name (list "maxmemory" "maxmemory-policy" "appendfsync")) }}
    {{ $name }} {{ quote $value }}
    {{- end }}
    {{- end }}
    dir /data/valkey
    appendonly yes
    cluster-enabled yes
    cluster-config-file nodes.conf
    # Ballast keeps each member in its shard, so Valkey must not move any.
    cluster-allow-replica-migration no
    # Until allow_failover in act.sh.
    cluster-replica-no-failover yes
    # An hour without its primary makes a replica too stale to be elected.
    cluster-replica-validity-factor 720
    shutdown-timeout 5
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: valkey-scripts
  namespace: ballast-system
data:
  start.sh: |
    #!/bin/sh
    set -eu
    umask 077
    mkdir -p /data/valkey
    cd /data/valkey
    # A power cut can leave it empty. The node would then take a new id, and claim every slot that it has a key of.
    if [ -e nodes.kept ] && ! grep -qs '^vars ' nodes.conf; then cp nodes.kept nodes.conf; fi
    # In a file, because arguments can be seen from outside, and in hexadecimal, so that it stays text.
    password=$(printf %s "$PASSWORD" | od -An -v -tx1 | tr -d '\n' | sed 's/ /\\x/g')
    printf '%s\n' "include /etc/valkey/startup/valkey.conf" "include /etc/valkey/live/valkey.conf" \
      "requirepass \"$password\"" "primaryauth \"$password\"" "cluster-announce-ip $POD_IP" >/tmp/valkey.conf
    # The others may begin to use a new password while this one is down.
    if grep -qs "^#$(printf %s "$PASSWORD" | sha256sum | cut -c1-64) " passwords.sha256; then
      echo "user default on $(cat passwords.sha256) ~* &* +@all" >>/tmp/valkey.conf
    fi
    exec valkey-server /tmp/valkey.conf
  # Every action can be repeated.
  act.sh: |
    #!/bin/bash
    set -euo pipefail
    export REDISCLI_AUTH=$PASSWORD VALKEYCLI_AUTH=$PASSWORD
    SLOTS=16384

    at() { valkey-cli -e -t 2 -h "$@"; }
    here() { at 127.0.0.1 "$@"; }
    address() { getent hosts "$1" | awk '{ print $1; exit }'; }
    field() { at "$1" "${@:3}" | tr -d '\r' | awk -F: -v name="$2" '$1 == name { print $2 }'; }
    knows() { [[ $(at "$1" cluster nodes | awk -v id="$2" '$1 == id && $3 !~ /handshake/') ]]; }
    is_primary() { [ "$(field "$1" role info replication)" = master ]; }
    slots() { at "$1" cluster nodes | awk '/myself/ { for (i = 9; i <= NF; i++) if ($i !~ /^\[/) print $i }'; }
    count() { slots "$1" | awk -F- '{ sum += NF == 1 ? 1 : $2 - $1 + 1 } END { print sum + 0 }'; }
    hosts() { for shard in $SHARDS; do tr , '\n' <<<"${shard#*=}"; done; }
    marker() { echo "/data/valkey/joined-$(here cluster myid)"; }
    until_true() { until "$@"; do sleep 0.2; done; }

    # Each shard's primary, but for this shard's.
    other_primaries() {
      for host in $(hosts); do
        if [[ ,$MEMBERS, != *,$host,* ]] && is_primary "$host" 2>/dev/null; then echo "$host"; fi
      done
    }

    meet() {
      at "$1" cluster meet "$(address "$2")" 6379 >/dev/null
      until_true knows "$1" "$(at "$2" cluster myid)"
    }

    is_replica_of() {
      local id
      id=$(at "$1" cluster myid) && [ "$(field "$1" role info replication)" = slave ] &&
        [[ $(at "$2" cluster replicas "$(at "$2" cluster myid)") == *"$id "* ]]
    }

    follow() {
      meet "$1" "$2"
      at "$1" cluster replicate "$(at "$2" cluster myid)" >/dev/null
      # Valkey answers at once, and Ballast takes a join that has succeeded as final.
      until_true is_replica_of "$1" "$2"
    }

    # Valkey mostly replaces nodes.conf without a sync, so start.sh needs the last whole one. The variables come last.
    keep_nodes() {
      local nodes kept=/data/valkey/nodes.kept
      nodes=$(</data/valkey/nodes.conf)
      if [[ $nodes != *$'\nvars '* ]] || [[ -e $kept && $(<$kept) == "$nodes" ]]; then return; fi
      echo "$nodes" >$kept.next && sync $kept.next && mv $kept.next $kept && sync /data/valkey
    }

    role() {
      said=$(field 127.0.0.1 role info replication)
      # A full disk must not hide the role.
      (keep_nodes) || true
      if [ "$said" != master ]; then
        touch "$(marker)"
        echo replica
      # One that is in no shard would be a second primary.
      elif [ -e "$(marker)" ] || [ "$(count 127.0.0.1)" -gt 0 ]; then
        echo primary
      fi
    }

    # Where $1 has the node $2, unless it has flagged that as failed. With $3, only if $1 owns slots and so has a vote.
    place() {
      at "$1" cluster nodes | awk -v id="$2" -v needs_vote="${3-}" '
        $3 ~ /myself/ { has_vote = NF > 8 }
        $1 == id && $3 !~ /myself|(^|,)fail/ { place = $2 }
        END { if (has_vote || !needs_vote) print place }'
    }

    # A primary that starts after the others stays flagged as failed for some seconds, in which it takes writes.
    # Its replica would be elected meanwhile, and drop the last of them.
    allow_failover() {
      local primary own others
      primary=$(here cluster nodes | awk '$3 == "myself,slave,nofailover" { print $4 }')
      [ -n "$primary" ] || return 0
      own=$(place 127.0.0.1 "$primary")
      # All at once, since each that is away takes its whole timeout.
      others=$(for host in $(hosts); do place "$host" "$primary" voter 2>/dev/null & done | grep -cxF -- "$own" || true)
      if [ -z "$own" ] || [ $((2 * (others + 1))) -le "$(field 127.0.0.1 cluster_size cluster info)" ]; then
        echo "it cannot be elected until most primaries have heard from its own" >&2
        return 1
      fi
      here config set cluster-replica-no-failover no >/dev/null
    }

    sha256() { printf %s "$1" | sha256sum | cut -c1-64; }
    give_password_to_primary() { printf %s "$PASSWORD" | here -x config set primaryauth >/dev/null; }

    # It takes both passwords, until every member has the new one and PASSWORD changes to it.
    account() {
      local kept=/data/valkey/passwords.sha256 both=("#$(sha256 "$PASSWORD")" "#$(sha256 "$KB_ACCOUNT_PASSWORD")")
      echo "${both[*]}" >$kept.next
      sync $kept.next
      mv $kept.next $kept
      sync /data/valkey
      give_password_to_primary
      here acl setuser default "$KB_ACCOUNT_STATEMENT" resetpass "${both[@]}"
    }

    drop_old_password() {
      local old
      # The dot keeps a password's last newlines, and valkey-cli adds one of its own.
      old=$(here config get primaryauth | tail -n +2 && echo .)
      old=${old%$'\n.'}
      [ "$old" != "$PASSWORD" ] || return 0
      # It is gone already if the last probe was cut short here.
      here acl setuser default "!$(sha256 "$old")" >/dev/null 2>&1 || true
      give_password_to_primary
    }

    # Nodes remember each other by address. After a restart they may all have new ones.
    available() {
      drop_old_password
      if [[ $(here cluster nodes) == *disconnected* ]]; then
        for host in $(hosts); do
          id=$(at "$host" cluster myid 2>/dev/null) || continue
          if knows 127.0.0.1 "$id"; then here cluster meet "$(address "$host")" 6379 >/dev/null; fi
        done
      fi
      if ! is_primary 127.0.0.1 && [ "$(field 127.0.0.1 master_link_status info replication)" != up ]; then
        echo "it has no link to its primary. If that is gone for good, CLUSTER FAILOVER FORCE here gives up its last writes" >&2
        return 1
      fi
      if [ "$(field 127.0.0.1 cluster_slots_assigned cluster info)" = $SLOTS ] &&
        [ "$(field 127.0.0.1 cluster_state cluster info)" != ok ]; then
        echo "cluster_state is not ok" >&2
        return 1
      fi
      allow_failover
    }

    provision() {
      touch "$(marker)"
      for member in ${MEMBERS//,/ }; do
        if [[ $member != "$HOSTNAME".* ]]; then follow "$member" "$HOSTNAME.${member#*.}"; fi
      done
    }

    join() { follow "$KB_JOIN_MEMBER_POD_FQDN" "$PRIMARY"; }

    forget() { for host in $(hosts); do at "$host" cluster forget "$1" >/dev/null 2>&1 || true; done; }

    # Forgets this shard's replicas that no member is. That covers one whose volume is gone.
    leave() {
      local staying=" "
      for member in ${MEMBERS//,/ }; do
        if [ "$member" != "$KB_LEAVE_MEMBER_POD_FQDN" ]; then staying+="$(at "$member" cluster myid) "; fi
      done
      for id in $(here cluster replicas "$(here cluster myid)" | cut -d' ' -f1); do
        if [[ $staying != *" $id "* ]]; then forget "$id"; fi
      done
      at "$KB_LEAVE_MEMBER_POD_FQDN" cluster reset hard >/dev/null 2>&1 || true
    }

    switchover() {
      local candidate=$KB_SWITCHOVER_CANDIDATE_FQDN
      if is_primary "$candidate"; then return; fi
      # Nobody votes for a shard that has no slots.
      if [ "$(count 127.0.0.1)" = 0 ]; then at "$candidate" cluster failover takeover; else at "$candidate" cluster failover; fi
      until_true is_primary "$candidate"
    }

    reconfigure() { while read -r name value; do here config set "$name" "$value"; done </etc/valkey/live/valkey.conf; }

    is_whole() { [ "$(field "$1" cluster_state cluster info)" = ok ]; }

    form() {
      local primaries index=0
      read -ra primaries <<<"$PRIMARY $(other_primaries | xargs)"
      [ ${#primaries[@]} = "$(wc -w <<<"$SHARDS")" ] || { echo "not every shard has one primary" >&2; return 1; }
      for host in "${primaries[@]}"; do
        if [ "$(count "$host")" = 0 ]; then
          at "$host" cluster addslotsrange $((SLOTS * index / ${#primaries[@]})) $((SLOTS * (index + 1) / ${#primaries[@]} - 1))
        fi
        index=$((index + 1))
      done
      for host in "${primaries[@]:1}"; do meet "$PRIMARY" "$host"; done
      for host in $(hosts); do until_true is_whole "$host"; done
    }

    has_slots() { [ "$(count "$1")" -gt 0 ]; }
    has_at_most() { [ "$(count "$1")" -le "$2" ]; }

    # Valkey moves a range atomically, so a move that is cut short has moved nothing.
    move() {
      local from=$1 to=$2 left=$3 ranges=() goal
      [ "$left" -gt 0 ] || return 0
      goal=$(($(count "$from") - left))
      for range in $(slots "$from"); do
        first=${range%-*} last=${range#*-}
        if [ $((last - first + 1)) -gt "$left" ]; then last=$((first + left - 1)); fi
        if [ "$left" -gt 0 ]; then ranges+=("$first" "$last"); fi
        left=$((left - (last - first + 1)))
      done
      id=$(at "$to" cluster myid)
      until_true knows "$from" "$id"
      at "$from" cluster migrateslots slotsrange "${ranges[@]}" node "$id"
      until has_at_most "$from" "$goal"; do
        [[ $(at "$from" cluster getslotmigrations | sed -n '/^state$/{n;p;}' | grep -cvE '^(success|failed|cancelled)$' || true) != 0 ]] ||
          has_at_most "$from" "$goal" || { echo "the move from $from to $to was given up" >&2; return 1; }
        sleep 0.2
      done
    }

    # Those that own slots.
    owners() { for host in $(other_primaries); do if [ "$(count "$host")" -gt 0 ]; then echo "$host"; fi; done; }

    add_shard() {
      mapfile -t others < <(owners)
      meet "$PRIMARY" "${others[0]}"
      for host in ${MEMBERS//,/ }; do until_true is_whole "$host"; done
      for host in "${others[@]}"; do move "$host" "$PRIMARY" $(($(count "$host") - SLOTS / (${#others[@]} + 1))); done
      until_true has_slots "$PRIMARY"
    }

    remove_shard() {
      mapfile -t others < <(owners)
      local takers=${#others[@]}
      for host in "${others[@]}"; do
        move "$PRIMARY" "$host" $((($(count "$PRIMARY") + takers - 1) / takers))
        takers=$((takers - 1))
      done
      # Its volumes are deleted next, so only the others' own word counts.
      local taken=0
      for host in "${others[@]}"; do taken=$((taken + $(count "$host"))); done
      [ $taken = $SLOTS ] || { echo "the other shards have only $taken slots" >&2; return 1; }
      for member in ${MEMBERS//,/ }; do
        id=$(at "$member" cluster myid 2>/dev/null) || continue
        forget "$id"
      done
    }

    "$1"
