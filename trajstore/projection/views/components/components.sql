-- One row per version of a registered component: a part of an agent, a published reference, a registry's release or a
-- trajectory's typed component.
SELECT
    component_id,  -- A hash of the component's content and of all that it depends on.
    name,  -- Its name.
    class_name,  -- The Python class.
    version,  -- The version, if it has one.
    published,  -- Whether it comes from a package and not from local code.
    spec,  -- Its description; for a typed component, its fields and whether they join the identity.
    kind,  -- Its manifest's shape (flat, versioned, specs), or reference, release or typed.
    package,  -- The package of a published component.
    if(kind = 'reference', resolved_id IS NOT NULL, NULL) AS resolved,  -- For a reference: whether a registered registry has it.
    resolved_id,  -- The release that the reference resolves to: the pinned version, or else the highest.
    manifest,  -- The file that it was last registered from.
    sources->>'$[0].path' AS source_path,  -- The file that defines its class.
    sources->>'$[0].hash' AS source_hash,  -- That file's SHA-256; NULL if it did not exist.
    make_timestamp(first_ns // 1000) AS registered_at  -- When this version was first registered, in UTC.
FROM internal.component_versions
LEFT JOIN (
    SELECT
        wanted.component_id,
        arg_max(
            offered.component_id,
            (
                regexp_extract_all(regexp_extract(offered.version, '\d+(\.\d+)*'), '\d+')::DOUBLE[],
                regexp_full_match(offered.version, 'v?[\d.]+'),
                offered.time_ns,
                offered.component_id
            )
        ) AS resolved_id
    FROM internal.component_versions wanted
    JOIN internal.component_versions offered USING (package, class_name)
    WHERE wanted.kind = 'reference' AND offered.kind = 'release' AND coalesce(wanted.version = offered.version, wanted.version IS NULL)
    GROUP BY ALL
) USING (component_id)
