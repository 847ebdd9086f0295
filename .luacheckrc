std = "lua54"
max_line_length = 100

-- The generator's Lua has no files, clock or environment.
not_globals = { "io", "os", "debug", "dofile", "loadfile" }
