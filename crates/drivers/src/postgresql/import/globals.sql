-- $1 lists the managed accounts, $2 the databases, and $3 says whether passwords can be read.
WITH roles AS (
  SELECT *, rolname IN (SELECT json_array_elements_text($1::json)) AS is_managed FROM {roles}
  WHERE rolname !~ '^pg_' AND rolname NOT IN ('ballast', 'ballast_replicator')
), databases AS (
  SELECT * FROM pg_database WHERE datname IN (SELECT json_array_elements_text($2::json))
), rights (object, acl) AS (
  SELECT format('DATABASE %I', datname), coalesce(datacl, acldefault('d', datdba)) FROM databases
  UNION ALL SELECT format('PARAMETER %I', name), acl FROM ({parameter_rights}) it (name, acl)
), settings (subject, name, value) AS (
  SELECT concat('ROLE ', coalesce(quote_ident(rolname), 'ALL'), ' IN DATABASE ' || quote_ident(datname)),
    split_part(setting, '=', 1), substr(setting, strpos(setting, '=') + 1)
  FROM pg_db_role_setting LEFT JOIN roles ON roles.oid = setrole LEFT JOIN databases ON databases.oid = setdatabase,
    unnest(setconfig) setting
  WHERE (setrole = 0 OR rolname IS NOT NULL) AND (setdatabase = 0 OR datname IS NOT NULL)
    AND setting <> 'ballast.importing=on'
  UNION ALL SELECT 'SYSTEM', * FROM ({altered}) it
)
SELECT 1, format('CREATE ROLE %I', rolname), format('DROP ROLE %I', rolname) FROM roles WHERE NOT is_managed
UNION ALL
SELECT 2, concat(
  format('ALTER ROLE %I %sSUPERUSER %sINHERIT %sCREATEROLE %sCREATEDB %sLOGIN %sREPLICATION %sBYPASSRLS', VARIADIC rolname::text || ARRAY(
    SELECT CASE WHEN flag THEN '' ELSE 'NO' END
    FROM unnest(ARRAY[rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin, rolreplication, rolbypassrls]) flag)),
  format(' CONNECTION LIMIT %s VALID UNTIL %L', rolconnlimit, coalesce(rolvaliduntil, 'infinity')),
  CASE WHEN $3::bool THEN format(' PASSWORD %L', rolpassword) END,
  format('; COMMENT ON ROLE %I IS %L', rolname, shobj_description(oid, 'pg_authid'))
), NULL FROM roles WHERE NOT is_managed
UNION ALL
SELECT 3, concat(format('GRANT %I TO %I', pg_get_userbyid(roleid), rolname), {membership_options}),
  CASE WHEN NOT is_managed THEN format('REVOKE %I FROM %I', pg_get_userbyid(roleid), rolname) END
FROM pg_auth_members JOIN roles ON roles.oid = member GROUP BY roleid, rolname, is_managed
UNION ALL
SELECT 4, format('ALTER DATABASE %I OWNER TO %I; ALTER DATABASE %1$I CONNECTION LIMIT %3$s', datname, pg_get_userbyid(datdba), datconnlimit),
  NULL FROM databases
UNION ALL
SELECT 5, concat(format('GRANT %s ON %s TO %s', privilege_type, object, who), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END),
  format('REVOKE %s ON %s FROM %s CASCADE', privilege_type, object, who)
FROM rights, aclexplode(acl) LEFT JOIN roles ON roles.oid = grantee, coalesce(quote_ident(rolname), 'PUBLIC') who
WHERE grantee = 0 OR rolname IS NOT NULL
UNION ALL
SELECT 6, format('ALTER %s SET %I = %s', subject, name, CASE
  -- The server quotes each item of these lists, so one literal would become one item.
  WHEN name ~ '^(search_path|temp_tablespaces|.*_preload_libraries)$' THEN (
    SELECT coalesce(string_agg(quote_literal(coalesce(replace(item[1], '""', '"'), item[2])), ', '), $$''$$)
    FROM regexp_matches(value, '"((?:[^"]|"")*)"|([^,\s]+)', 'g') item)
  ELSE quote_literal(value)
END), format('ALTER %s RESET %I', subject, name) FROM settings
