apiVersion: v1
kind: ConfigMap
metadata:
  name: mongodb-config
  namespace: ballast-system
data:
  # A cluster's parameters are those of setParameter.
  mongod.conf: |
    net: {port: 27017, bindIpAll: true, ipv6: true}
    storage: {dbPath: /data/mongodb/db}
    replication: {replSetName: {{ quote .SET_NAME }}}
    security: {keyFile: /tmp/keyfile}
    systemLog: {quiet: true}
    setParameter:
    {{- if not (index .parameters "shutdownTimeoutMillisForSignaledShutdown") }}
      # A member has handed over before it is stopped, so it need not linger for the usual 15 s.
      shutdownTimeoutMillisForSignaledShutdown: 2000
    {{- end }}
    {{- range $name, $value := .parameters }}
      {{ $name }}: {{ quote $value }}
    {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mongodb-scripts
  namespace: ballast-system
data:
  start.sh: |
    #!/bin/sh
    set -eu
    umask 077
    mkdir -p /data/mongodb/db
    # A key has only the characters of base64, whatever the password has.
    printf %s "$KEYFILE" | sha256sum | cut -c1-64 >/tmp/keyfile
    # Half of what is beyond the first gigabyte, as MongoDB would take of a machine.
    cache=$(awk -v bytes="$MEMORY_BYTES" 'BEGIN { gb = (bytes / 2^30 - 1) / 2; print (gb < 0.25 ? 0.25 : gb) }')
    exec mongod --config /etc/mongodb/mongod.conf --wiredTigerCacheSizeGB "$cache"
  # Starting a shell for each probe would cost more than the server does, so this speaks the wire protocol.
  role.sh: |
    #!/bin/bash
    set -euo pipefail
    exec 3<>/dev/tcp/127.0.0.1/27017
    # An OP_MSG of 52 bytes, with {hello: 1, $db: "admin"}.
    printf '\x34\0\0\0\0\0\0\0\0\0\0\0\xdd\x07\0\0\0\0\0\0\0' >&3
    printf '\x1f\0\0\0\x10hello\0\x01\0\0\0\x02$db\0\x06\0\0\0admin\0\0' >&3
    length=$(head -c 4 <&3 | od -An -tu4)
    # In BSON, a field that is true is the byte 8, its name, 0 and 1.
    case $(head -c $((length - 4)) <&3 | tr '\010\000\001' '?=1') in
      *'?isWritablePrimary=1'*) echo primary ;;
      *'?secondary=1'*) echo secondary ;;
    esac
  act.sh: |
    #!/bin/sh
    ACTION=$1 exec mongosh --quiet --norc --host 127.0.0.1 admin /scripts/actions.js
  # Every action can be repeated. Values come from the environment, so none is ever read as code.
  actions.js: |
    const env = (name) => (typeof process === "undefined" ? _getEnv(name) : process.env[name]);
    const host = (name) => name + ":27017";

    // One shell throws where the other returns ok: 0.
    function attempt(command) {
      try {
        return db.runCommand(command);
      } catch (error) {
        return { ok: 0, codeName: error.codeName, errmsg: error.message };
      }
    }

    function run(command, ...harmless) {
      const answer = attempt(command);
      if (!answer.ok && !harmless.includes(answer.codeName)) throw new Error(answer.errmsg);
      return answer;
    }

    function until(holds) {
      while (!holds()) sleep(200);
    }

    function signsIn(password) {
      try {
        return db.auth("root", password);
      } catch (error) {
        return false;
      }
    }

    function signIn(...others) {
      if (![env("ROOT_PASSWORD"), ...others].some(signsIn)) throw new Error("root cannot sign in");
    }

    // Each change waits for the last to be committed, and for most members to have it.
    function reconfigure(change) {
      const config = run({ replSetGetConfig: 1 }).config;
      if (change(config) === false) return;
      config.version += 1;
      delete config.term;
      run({ replSetReconfig: config });
    }

    const actions = {
      // It begins alone, so that the first user is made where localhost is trusted. Then the others join.
      initiate() {
        const members = env("MEMBERS").split(",");
        const own = members.find((name) => name.startsWith(env("HOSTNAME") + "."));
        const settings = { electionTimeoutMillis: 5000, heartbeatIntervalMillis: 1000 };
        if (!run({ hello: 1 }).setName) {
          run({ replSetInitiate: { _id: env("SET_NAME"), members: [{ _id: 0, host: host(own) }], settings } });
        }
        // After a crash half-way, another may have been elected.
        until(() => run({ hello: 1 }).primary);
        const primary = run({ hello: 1 }).primary;
        if (primary !== host(own)) db = new Mongo(primary).getDB("admin");
        until(() => run({ hello: 1 }).isWritablePrimary);
        run({ createUser: "root", pwd: env("ROOT_PASSWORD"), roles: ["root"] }, "Unauthorized");
        signIn();
        members.forEach(admit);
      },

      account() {
        const [name, pwd] = [env("KB_ACCOUNT_NAME"), env("KB_ACCOUNT_PASSWORD")];
        // An earlier attempt may have changed root's own password.
        signIn(...(name === "root" ? [pwd] : []));
        const verb = run({ usersInfo: name }).users.length ? "updateUser" : "createUser";
        run({ [verb]: name, pwd, roles: [env("KB_ACCOUNT_STATEMENT")] });
      },

      join() {
        signIn();
        admit(env("KB_JOIN_MEMBER_POD_FQDN"));
      },

      leave() {
        signIn();
        reconfigure((config) => {
          const staying = config.members.filter((member) => member.host !== host(env("KB_LEAVE_MEMBER_POD_FQDN")));
          if (staying.length === config.members.length) return false;
          config.members = staying;
        });
      },

      // The candidate runs for election, and catches up before it takes writes.
      switchover() {
        const candidate = new Mongo(host(env("KB_SWITCHOVER_CANDIDATE_FQDN")));
        db = candidate.getDB("admin");
        signIn();
        until(() => run({ hello: 1 }).isWritablePrimary || attempt({ replSetStepUp: 1 }).ok);
      },
    };

    // MongoDB gives a new member its vote once it has caught up.
    function admit(name) {
      until(() => attempt({ replSetGetConfig: 1, commitmentStatus: true }).commitmentStatus);
      reconfigure((config) => {
        if (config.members.some((member) => member.host === host(name))) return false;
        // An id is never used again while a member that had it may be remembered.
        const taken = config.members.map((member) => member._id);
        let id = config.version % 256;
        while (taken.includes(id)) id = (id + 1) % 256;
        config.members.push({ _id: id, host: host(name) });
      });
    }

    actions[env("ACTION")]();
