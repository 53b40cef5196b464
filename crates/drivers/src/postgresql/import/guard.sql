CREATE FUNCTION {name}.guard() RETURNS event_trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  is_refused boolean;
BEGIN
  IF current_setting('ballast.importing', true) = 'on' OR session_user = 'ballast'
    OR tg_tag IN ('REFRESH MATERIALIZED VIEW', 'REINDEX')
    OR NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{slot}')
  THEN
    RETURN;
  END IF;
  CASE tg_event
    -- A concurrent command commits as it goes, so it would be left half done if it were refused at its end.
    WHEN 'ddl_command_start' THEN
      is_refused := current_query() ~* '\mconcurrently\M'
        AND (tg_tag IN ('CREATE INDEX', 'DROP INDEX') OR tg_tag = 'ALTER TABLE' AND current_query() ~* '\mdetach\M');
    WHEN 'ddl_command_end' THEN
      is_refused := EXISTS (
        SELECT FROM pg_event_trigger_ddl_commands()
        WHERE schema_name IS DISTINCT FROM 'pg_temp' AND coalesce(object_identity, '') NOT LIKE '% on pg\_temp%');
    WHEN 'sql_drop' THEN
      is_refused := EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary);
    ELSE
      is_refused := (SELECT relpersistence <> 't' FROM pg_class WHERE oid = pg_event_trigger_table_rewrite_oid());
  END CASE;
  IF is_refused THEN
    RAISE object_in_use USING
      MESSAGE = tg_tag || ' is refused while Ballast copies this database, for an online upgrade or an import',
      HINT = 'Change the schema after the cut-over, or cancel the upgrade or import first.';
  END IF;
END
$$;
