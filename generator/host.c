/* Runs require("main").generate(request), and collects the files that it returns. */
#include "generator/host.h"

#include <lauxlib.h>
#include <locale.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>
#if defined(__APPLE__)
#include <xlocale.h>
#endif

#include "generator/disk.h"

/* Collect when the heap has grown to this percentage: a run is short, and most of it stays live. */
enum { COLLECTOR_PAUSE = 400 };

typedef struct generation {
    const ql_embedded *files;
    const ql_request *request;
    ql_output *output;
} generation;

static generation *generation_of(lua_State *lua) {
    return *(generation **)lua_getextraspace(lua);
}

const ql_embedded *ql_find_embedded(const ql_embedded *files, const char *path) {
    for (; files->path; files++)
        if (strcmp(files->path, path) == 0) return files;
    return NULL;
}

/* The only searcher that `require` has: "isa.avx2" is templates/isa/avx2.lua. */
static int search_templates(lua_State *lua) {
    const ql_embedded *files = generation_of(lua)->files;
    const char *stem = luaL_gsub(lua, luaL_checkstring(lua, 1), ".", "/");
    const ql_embedded *file =
        ql_find_embedded(files, lua_pushfstring(lua, "templates/%s.lua", stem));
    if (!file) file = ql_find_embedded(files, lua_pushfstring(lua, "templates/%s/init.lua", stem));
    if (!file) {
        lua_pushfstring(lua, "no file templates/%s.lua", stem);
        return 1;
    }
    const char *chunk_name = lua_pushfstring(lua, "@%s", file->path);
    if (luaL_loadbufferx(lua, file->text, file->size, chunk_name, "t") != LUA_OK) lua_error(lua);
    return 1;
}

/* request.source(path) */
static int read_source(lua_State *lua) {
    const char *path = luaL_checkstring(lua, 1);
    const ql_embedded *file = ql_find_embedded(generation_of(lua)->files, path);
    if (!file) return luaL_error(lua, "%s is not embedded in the generator", path);
    lua_pushlstring(lua, file->text, file->size);
    return 1;
}

/* request.paths: those of every embedded file. */
static void push_paths(lua_State *lua, const ql_embedded *files) {
    lua_newtable(lua);
    for (lua_Integer i = 0; files[i].path; i++) {
        lua_pushstring(lua, files[i].path);
        lua_rawseti(lua, -2, i + 1);
    }
}

static void open_libraries(lua_State *lua) {
    static const luaL_Reg libraries[] = {
        {LUA_GNAME, luaopen_base},          {LUA_COLIBNAME, luaopen_coroutine},
        {LUA_TABLIBNAME, luaopen_table},    {LUA_STRLIBNAME, luaopen_string},
        {LUA_MATHLIBNAME, luaopen_math},    {LUA_UTF8LIBNAME, luaopen_utf8},
        {LUA_LOADLIBNAME, luaopen_package},
    };
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
        luaL_requiref(lua, libraries[i].name, libraries[i].func, true);

    lua_newtable(lua); /* `package` is on top */
    lua_pushcfunction(lua, search_templates);
    lua_rawseti(lua, -2, 1);
    lua_setfield(lua, -2, "searchers");
    if (luaL_dostring(lua, "dofile, loadfile, package.loadlib, package.searchpath = nil"))
        lua_error(lua);
    luaL_requiref(lua, "driver", ql_open_driver, false);
    lua_settop(lua, 0);
}

/* Copies a string member of the table on top. */
static char *copy_member(lua_State *lua, const char *member, size_t *size) {
    if (lua_getfield(lua, -1, member) != LUA_TSTRING)
        luaL_error(lua, "the templates returned a file with no %s", member);
    const char *text = lua_tolstring(lua, -1, size);
    char *copy = malloc(*size + 1);
    if (copy)
        memcpy(copy, text, *size + 1);
    else
        luaL_error(lua, "out of memory");
    lua_pop(lua, 1);
    return copy;
}

static int collect_files(lua_State *lua, ql_output *output) {
    const size_t count = (size_t)luaL_len(lua, -1);
    output->files = calloc(count + 1, sizeof *output->files);
    if (!output->files) return luaL_error(lua, "out of memory");
    while (output->count < count) {
        ql_output_file *file = &output->files[output->count++];
        size_t name_length;
        lua_geti(lua, -1, (lua_Integer)output->count);
        file->name = copy_member(lua, "name", &name_length);
        file->text = copy_member(lua, "text", &file->size);
        lua_pop(lua, 1);
    }
    return 0;
}

/* Templates refuse a request by returning nil and the reason. */
static int run_main(lua_State *lua) {
    const generation *current = generation_of(lua);
    open_libraries(lua);
    lua_getglobal(lua, "require");
    lua_pushliteral(lua, "main");
    lua_call(lua, 1, 1);
    lua_getfield(lua, -1, "generate");
    ql_push_request(lua, current->request);
    lua_pushcfunction(lua, read_source);
    lua_setfield(lua, -2, "source");
    push_paths(lua, current->files);
    lua_setfield(lua, -2, "paths");
    lua_call(lua, 1, 2);
    if (lua_isnil(lua, -2) && lua_isstring(lua, -1)) return lua_error(lua);
    lua_pop(lua, 1);
    if (!lua_istable(lua, -1)) return luaL_error(lua, "the templates returned no list of files");
    return collect_files(lua, current->output);
}

/* Adds the template lines that led to an error, tersely enough to fit a qloom_error. */
static int add_callers(lua_State *lua) {
    luaL_tolstring(lua, 1, NULL);
    lua_Debug frame;
    for (int level = 1; lua_getstack(lua, level, &frame); level++) {
        lua_getinfo(lua, "Sl", &frame);
        if (frame.currentline <= 0) continue;
        lua_pushfstring(lua, "\n  at %s:%d", frame.short_src, frame.currentline);
        lua_concat(lua, 2);
    }
    return 1;
}

static bool run_in_lua(generation *current, qloom_error *error) {
    lua_State *lua = luaL_newstate();
    if (!lua) return QL_FAILED(error, "out of memory");
    *(generation **)lua_getextraspace(lua) = current;
    lua_gc(lua, LUA_GCINC, COLLECTOR_PAUSE, 0, 0);
    lua_pushcfunction(lua, add_callers);
    lua_pushcfunction(lua, run_main);
    const bool done =
        lua_pcall(lua, 0, 0, 1) == LUA_OK || QL_FAILED(error, "%s", lua_tostring(lua, -1));
    lua_close(lua);
    return done;
}

bool ql_run_templates(const ql_embedded *files, const ql_request *request, ql_output *output,
                      qloom_error *error) {
    *output = (ql_output){0};
    /* Lua prints numbers and orders strings by the locale, which a host program may have set. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return QL_FAILED(error, "out of memory");
    locale_t previous = uselocale(plain);
    const bool done = run_in_lua(&(generation){files, request, output}, error);
    uselocale(previous);
    freelocale(plain);
    if (!done) ql_output_free(output);
    return done;
}
