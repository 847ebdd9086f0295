-- The C types of codelets: their parameters, and the locals that a template finds defined.
-- The locals are copies, since every store through a char pointer would reload the originals.
local given = { "const unsigned", "given", "blocks->given_mask" }
local book = { "const ql_codebook", "book", "*blocks->book" }

return {
    ql_derivation = { parameters = "UNUSED ql_blocks *blocks, size_t count", given, book },
    ql_codelet = {
        parameters = "UNUSED ql_blocks *blocks, const ql_tile *tile",
        { "const char *const", "in_rows", "tile->in" },
        { "const char *const", "grad_rows", "tile->grad" },
        { "char *const", "out_rows", "tile->out" },
        { "const ptrdiff_t", "in_stride", "tile->in_stride" },
        { "const ptrdiff_t", "out_stride", "tile->out_stride" },
        { "const ptrdiff_t", "ahead", "tile->ahead" },
        { "const size_t", "rows", "tile->rows" },
        { "const size_t", "cols", "tile->cols" },
        { "const size_t", "first", "tile->first" },
        { "const size_t", "pitch", "tile->pitch" },
        given, book,
    },
}
