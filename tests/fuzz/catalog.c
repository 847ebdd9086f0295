#include <string.h>

#include "fuzz.h"
#include "generator/catalog.h"

/* An entry's name is what `-s` takes to mean it. */
static void require_named(const ql_catalog *catalog, const ql_catalog_entry *entry) {
    qloom_scheme named;
    REQUIRE(ql_catalog_parse(catalog, entry->name, &named, NULL) == QLOOM_OK);
    REQUIRE(memcmp(&named, &entry->scheme, sizeof named) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    save_file("input.catalog", data, size);
    /* Close to the limit, or else a few braces would take the time of thousands of inputs. */
    ql_catalog catalog = {.expansions = QL_MAX_CATALOG_ENTRIES - 24};
    qloom_error error = {""};
    if (ql_catalog_read(&catalog, "input.catalog", &error) != QLOOM_OK) require_message(&error);
    if (catalog.count > 0) {
        require_named(&catalog, &catalog.entries[catalog.count - 1]);
        require_round_trip(&catalog.entries[catalog.count - 1].scheme);
    }
    ql_catalog_free(&catalog);
    return 0;
}
