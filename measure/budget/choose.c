/* Divergences add up, so the best choice buys whatever is worth more than some price for a byte,
 * and some price for a second. */
#include <math.h>

#include "measure/budget/budget.h"

/* Prices, in nats, are sought between 2 to the minus and to the plus of these. A byte's can outbid
 * any second's. */
enum { BYTE_PRICES = 100, SECOND_PRICES = 50, HALVINGS = 32 };

typedef struct purchase {
    ql_menu *menus;
    size_t count;
    ql_bill paid, limit; /* the first is for what is already chosen */
} purchase;

static ql_bill add_bills(ql_bill a, ql_bill b) {
    return (ql_bill){a.bytes + b.bytes, a.seconds + b.seconds, a.divergence + b.divergence};
}

static ql_bill bill_of(const purchase *job) {
    ql_bill total = job->paid;
    for (const ql_menu *menu = job->menus; menu < job->menus + job->count; menu++)
        total = add_bills(total, menu->offers[menu->chosen].bill);
    return total;
}

static bool is_within(ql_bill bill, ql_bill limit) {
    return bill.bytes <= limit.bytes && bill.seconds <= limit.seconds;
}

static ql_bill choose_at(const purchase *job, double of_byte, double of_second) {
    for (ql_menu *menu = job->menus; menu < job->menus + job->count; menu++) {
        double least = INFINITY;
        for (size_t i = 0; i < menu->count; i++) {
            const ql_bill *bill = &menu->offers[i].bill;
            const double cost =
                bill->divergence + of_byte * (double)bill->bytes + of_second * bill->seconds;
            if (cost < least) least = cost, menu->chosen = i;
        }
    }
    return bill_of(job);
}

static ql_bill fit_bytes(const purchase *job, double of_second) {
    double cheap = -BYTE_PRICES, dear = BYTE_PRICES;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (cheap + dear) / 2;
        const ql_bill bill = choose_at(job, exp2(middle), of_second);
        *(bill.bytes > job->limit.bytes ? &cheap : &dear) = middle;
    }
    return choose_at(job, exp2(dear), of_second);
}

static void fit_both(const purchase *job) {
    if (fit_bytes(job, 0).seconds <= job->limit.seconds) return;
    double cheap = -SECOND_PRICES, dear = SECOND_PRICES;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (cheap + dear) / 2;
        *(fit_bytes(job, exp2(middle)).seconds > job->limit.seconds ? &cheap : &dear) = middle;
    }
    fit_bytes(job, exp2(dear));
}

/* Makes the change that gains most for each byte, of those that fit; or returns false. */
static bool spend_more(const purchase *job) {
    const ql_bill spent = bill_of(job);
    ql_menu *best_menu = NULL;
    size_t best_offer = 0;
    double best = 0;
    for (ql_menu *menu = job->menus; menu < job->menus + job->count; menu++) {
        const ql_bill *now = &menu->offers[menu->chosen].bill;
        for (size_t i = 0; i < menu->count; i++) {
            const ql_bill *then = &menu->offers[i].bill;
            const int64_t more = then->bytes - now->bytes;
            const ql_bill total = {.bytes = spent.bytes + more,
                                   .seconds = spent.seconds + then->seconds - now->seconds};
            const double gain = (now->divergence - then->divergence) / fmax((double)more, 1);
            if (is_within(total, job->limit) && gain > best)
                best = gain, best_menu = menu, best_offer = i;
        }
    }
    if (best_menu) best_menu->chosen = best_offer;
    return best_menu != NULL;
}

static ql_bill choose_by_price(const purchase *job) {
    fit_both(job);
    while (spend_more(job)) continue;
    return bill_of(job);
}

/* With the first menu's choice made. */
static ql_bill choose_rest(const purchase *job, size_t first) {
    const ql_bill paid = add_bills(job->paid, job->menus->offers[first].bill);
    job->menus->chosen = first;
    return choose_by_price(&(purchase){job->menus + 1, job->count - 1, paid, job->limit});
}

/* One price suits small steps. A small model's head is a third of it, so each of the largest
 * tensor's offers is tried in turn. */
ql_bill ql_spend(ql_budget *budget, int64_t bytes, double seconds) {
    ql_menu *menus = budget->menus;
    for (size_t i = 1; i < budget->count; i++) {
        if (menus[i].offers->planned.source_bytes <= menus->offers->planned.source_bytes) continue;
        const ql_menu larger = menus[i];
        menus[i] = *menus;
        *menus = larger;
    }
    const purchase job = {menus, budget->count, budget->rest, {.bytes = bytes, .seconds = seconds}};
    size_t best = menus->count;
    double least = INFINITY;
    for (size_t i = 0; i < menus->count; i++) {
        const ql_bill bill = choose_rest(&job, i);
        if (is_within(bill, job.limit) && bill.divergence < least)
            best = i, least = bill.divergence;
    }
    return best < menus->count ? choose_rest(&job, best) : choose_by_price(&job);
}
