/* options=(...): named constants for the formulas, which become keys of the scheme. */
#include <string.h>

#include "scheme/formula.h"

enum { MAX_CHOICES = 16 };

static const char *const flag_words[] = {"false", "true", NULL};

int ql_find_option(const ql_settings *settings, ql_span name) {
    for (int i = 0; i < settings->option_count; i++)
        if (ql_same(settings->option[i].name, name)) return i;
    return -1;
}

bool ql_has_choice(const ql_option *option, ql_span choice) {
    for (ql_span rest = option->choices; rest.at;)
        if (ql_same(ql_split(&rest, '|'), choice)) return true;
    return false;
}

bool ql_set_option(ql_option *option, ql_span value, qloom_error *error) {
    ql_span rest = value;
    const char *expected = "a number";
    const ql_quotation choices = ql_quote(option->choices);
    if (option->kind == QL_OPTION_FLAG) {
        option->number = ql_find_word(value, flag_words);
        if (option->number >= 0) return true;
        expected = "true or false";
    } else if (option->kind == QL_OPTION_CHOICE) {
        option->chosen = value;
        if (ql_has_choice(option, value)) return true;
        expected = choices.text;
    } else if (ql_take_signed_number(&rest, &option->number) && ql_is_blank(rest)) {
        return true;
    }
    return ql_refuse(error, "%s=%s: expected %s", ql_quote(option->name).text, ql_quote(value).text,
                     expected);
}

static bool are_distinct_words(ql_span choices) {
    for (int count = 0; choices.at; count++) {
        if (count == MAX_CHOICES) return false;
        ql_span choice = ql_split(&choices, '|');
        const ql_span word = ql_take_word(&choice);
        if (ql_is_blank(word) || word.end - word.at > QL_MAX_NAME || !ql_is_blank(choice) ||
            ql_has_choice(&(ql_option){.choices = choices}, word))
            return false;
    }
    return true;
}

static bool declare(ql_settings *settings, ql_span value) {
    const ql_span declaration = value, name = ql_split(&value, '=');
    const char *problem = NULL;
    ql_span others = value;
    const ql_span first = ql_split(&others, '|');
    if (!ql_is_identifier(name) || ql_is_blank(value))
        problem = "expected name=true, name=false, name=NUMBER or name=first|second";
    else if (ql_find_word(name, ql_key_names) >= 0 || ql_is_reserved(name) ||
             ql_find_option(settings, name) >= 0)
        problem = "the name is taken; choose another";
    else if (others.at && !are_distinct_words(value))
        problem = "choices are up to 16 different words with | between them";
    if (problem)
        return ql_refuse(settings->error, "option '%s': %s", ql_quote(declaration).text, problem);
    if (settings->option_count == QL_MAX_OPTIONS)
        return ql_bad_value(settings, QL_KEY_OPTIONS, "the limit is %d options", QL_MAX_OPTIONS);

    ql_option *option = &settings->option[settings->option_count++];
    *option = (ql_option){.name = name, .kind = QL_OPTION_NUMBER, .choices = value};
    if (ql_find_word(first, flag_words) >= 0) option->kind = QL_OPTION_FLAG;
    if (others.at) option->kind = QL_OPTION_CHOICE;
    return ql_set_option(option, first, settings->error);
}

bool ql_declare_options(ql_settings *settings) {
    ql_span rest;
    if (!ql_unwrap(settings->value[QL_KEY_OPTIONS], "", &rest))
        return ql_bad_value(settings, QL_KEY_OPTIONS, "expected (name=default;...)");
    settings->option_count = 0;
    while (rest.at) {
        const ql_span declaration = ql_split(&rest, ';');
        if (!ql_is_blank(declaration) && !declare(settings, declaration)) return false;
    }
    return true;
}

/* The chosen one comes first, which makes it the default. The rest follow in alphabetical order,
 * so that the text does not depend on how it came to be chosen. */
static void print_choices(ql_writer *out, const ql_option *option) {
    ql_print_lower(out, option->chosen);
    ql_quotation last = {""};
    for (;;) {
        ql_quotation next = {""};
        for (ql_span rest = option->choices; rest.at;) {
            const ql_quotation choice = ql_lowered(ql_split(&rest, '|'));
            if (strcmp(choice.text, last.text) > 0 &&
                (!*next.text || strcmp(choice.text, next.text) < 0))
                next = choice;
        }
        if (!*next.text) return;
        if (!ql_is(option->chosen, next.text)) ql_print(out, "|%s", next.text);
        last = next;
    }
}

void ql_print_options(ql_writer *out, const ql_settings *settings) {
    for (int i = 0; i < settings->option_count; i++) {
        const ql_option *option = &settings->option[i];
        ql_print(out, "%s%s=", i == 0 ? ",options=(" : ";", ql_lowered(option->name).text);
        switch (option->kind) {
        case QL_OPTION_FLAG: ql_print(out, "%s", flag_words[option->number != 0]); break;
        case QL_OPTION_NUMBER: ql_print_number(out, option->number, QLOOM_F64); break;
        case QL_OPTION_CHOICE: print_choices(out, option); break;
        }
    }
    if (settings->option_count > 0) ql_print(out, ")");
}
