/* Divergences add up, so the best choice buys whatever is worth more than some price for a byte. */
#include <math.h>

#include "measure/budget/budget.h"

/* Prices, in nats a byte, are sought between these powers of two. */
enum { LOWEST_PRICE = -100, HIGHEST_PRICE = 100, HALVINGS = 50 };

static ql_bill bill_of(const ql_menu *menus, size_t count) {
    ql_bill bill = {0};
    for (const ql_menu *menu = menus; menu < menus + count; menu++) {
        bill.bytes += menu->offers[menu->chosen].bytes;
        bill.divergence += menu->offers[menu->chosen].divergence;
    }
    return bill;
}

static double cost_at(const ql_menu_offer *offer, double price) {
    return offer->divergence + price * (double)offer->bytes;
}

static ql_bill choose_at(ql_menu *menus, size_t count, double price) {
    for (ql_menu *menu = menus; menu < menus + count; menu++)
        for (size_t i = 0; i < menu->count; i++)
            if (cost_at(&menu->offers[i], price) < cost_at(&menu->offers[menu->chosen], price))
                menu->chosen = i;
    return bill_of(menus, count);
}

/* Makes the change that gains most for each byte, of those that fit; or returns false. */
static bool spend_more(ql_menu *menus, size_t count, int64_t left) {
    ql_menu *best_menu = NULL;
    size_t best_offer = 0;
    double best = 0;
    for (ql_menu *menu = menus; menu < menus + count; menu++) {
        const ql_menu_offer *now = &menu->offers[menu->chosen];
        for (size_t i = 0; i < menu->count; i++) {
            const int64_t more = menu->offers[i].bytes - now->bytes;
            const double gain =
                (now->divergence - menu->offers[i].divergence) / fmax((double)more, 1);
            if (more <= left && gain > best) best = gain, best_menu = menu, best_offer = i;
        }
    }
    if (best_menu) best_menu->chosen = best_offer;
    return best_menu != NULL;
}

static ql_bill choose_by_price(ql_menu *menus, size_t count, int64_t bytes) {
    double cheap = LOWEST_PRICE, dear = HIGHEST_PRICE;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (cheap + dear) / 2;
        *(choose_at(menus, count, exp2(middle)).bytes > bytes ? &cheap : &dear) = middle;
    }
    ql_bill bill = choose_at(menus, count, exp2(dear));
    while (spend_more(menus, count, bytes - bill.bytes)) bill = bill_of(menus, count);
    return bill;
}

/* With the first menu's choice made. */
static ql_bill choose_rest(ql_menu *menus, size_t count, size_t first, int64_t bytes) {
    menus->chosen = first;
    choose_by_price(menus + 1, count - 1, bytes - menus->offers[first].bytes);
    return bill_of(menus, count);
}

/* One price suits small steps. A small model's head is a third of it, so each of the largest
 * tensor's offers is tried in turn. */
ql_bill ql_choose_offers(ql_menu *menus, size_t count, int64_t bytes) {
    for (size_t i = 1; i < count; i++) {
        if (menus[i].offers->planned.source_bytes <= menus->offers->planned.source_bytes) continue;
        const ql_menu larger = menus[i];
        menus[i] = *menus;
        *menus = larger;
    }
    size_t best = menus->count;
    double least = INFINITY;
    for (size_t i = 0; i < menus->count; i++) {
        const ql_bill bill = choose_rest(menus, count, i, bytes);
        if (bill.bytes <= bytes && bill.divergence < least) best = i, least = bill.divergence;
    }
    return best < menus->count ? choose_rest(menus, count, best, bytes)
                               : choose_by_price(menus, count, bytes);
}
