std = "lua54"

-- The generator's Lua has no files, clock or environment.
not_globals = { "io", "os", "debug", "dofile", "loadfile" }
