-- One row per version of a registered component, such as a trajectory's typed component.
SELECT DISTINCT ON (component_id)
    component_id,  -- A hash of the component's content.
    name,  -- Its name.
    class_name,  -- The Python class.
    version,  -- The version, if it has one.
    published,  -- Whether it comes from a package and not from local code.
    spec  -- Its description; for a typed component, its fields and whether they join the identity.
FROM internal.registrations
ORDER BY component_id, time_ns
