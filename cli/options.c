/* Parses a subcommand's arguments, and prints its help, from its table of options. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "generator/disk.h"

enum { MAX_OPTIONS = 32, FIRST_LONG_KEY = 256, HELP_COLUMN = 28 };

static const ql_command_option help_option = {"help", 'h', NULL, "print this help"};

/* A command's options and --help, as getopt_long wants them. */
typedef struct grammar {
    int count;
    const ql_command_option *options[MAX_OPTIONS];
    struct option words[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 2];
} grammar;

static void add_option(grammar *grammar, const ql_command_option *option) {
    const int index = grammar->count++;
    grammar->options[index] = option;
    grammar->words[index] = (struct option){
        .name = option->name,
        .has_arg = option->value ? required_argument : no_argument,
        .val = option->letter ? option->letter : FIRST_LONG_KEY + index,
    };
    if (!option->letter) return;
    char *end = strchr(grammar->letters, '\0');
    end[0] = option->letter;
    end[1] = option->value ? ':' : '\0';
}

static const ql_command_option *option_of(const grammar *grammar, int key) {
    for (int i = 0; i < grammar->count; i++)
        if (grammar->words[i].val == key) return grammar->options[i];
    return NULL;
}

static void print_help(const ql_command *command, const grammar *grammar) {
    printf("usage: qloom%c%s %s\n\n%s\noptions:\n", command->is_program ? '-' : ' ', command->name,
           command->synopsis, command->description);
    for (int i = 0; i < grammar->count; i++) {
        const ql_command_option *option = grammar->options[i];
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s %s", option->name, option->value ? option->value : "");
        printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", option->help);
    }
}

static int refuse_option(const ql_arguments *arguments, const grammar *grammar, const char *word) {
    const ql_command_option *option = option_of(grammar, optopt);
    if (option) {
        return ql_bad_usage(arguments, "--%s %s", option->name,
                            option->value ? "needs a value" : "takes no value");
    }
    if (optopt) return ql_bad_usage(arguments, "unknown option '-%c'", optopt);
    return ql_bad_usage(arguments, "unknown option '%s'", word);
}

/* getopt_long also takes a prefix of a name, which a later option could make ambiguous. */
static bool is_spelled_out(const char *word, const ql_command_option *option) {
    return strcspn(word + strlen("--"), "=") == strlen(option->name);
}

static void add_settings(ql_arguments *arguments, const ql_command_option *option, char *value) {
    if (!option->value && ql_flag(arguments, option->name)) return;
    const bool is_list = option->value && strstr(option->value, ",...");
    do {
        arguments->settings[arguments->setting_count++] = (ql_setting){option, value};
        value = is_list ? strchr(value, ',') : NULL;
        if (value) *value++ = '\0';
    } while (value);
}

static bool is_output(const ql_command_option *option) {
    return strcmp(option->name, "output") == 0 || strcmp(option->name, "plot") == 0;
}

/* No option may write to a file that another names. */
static bool spares_inputs(const ql_arguments *arguments) {
    const ql_setting *first = arguments->settings, *end = first + arguments->setting_count;
    for (const ql_setting *out = first; out < end; out++) {
        for (const ql_setting *in = first; is_output(out->option) && in < end; in++) {
            const char *kind = in->option == out->option ? NULL : in->option->value;
            if (!kind || !strstr(kind, "FILE") || !ql_is_same_file(in->value, out->value)) continue;
            ql_complain("--%s would overwrite %s, which is the --%s; write elsewhere",
                        out->option->name, in->value, in->option->name);
            return false;
        }
    }
    return true;
}

static int parse_and_run(ql_arguments *arguments, const grammar *grammar, int argc, char **argv) {
    const ql_command *command = arguments->command;
    for (;;) {
        int long_index = -1;
        const int key = getopt_long(argc, argv, grammar->letters, grammar->words, &long_index);
        if (key == -1) break;
        const ql_command_option *option = option_of(grammar, key);
        if (!option) return refuse_option(arguments, grammar, argv[optind - 1]);
        const char *word = argv[optind - (optarg == argv[optind - 1] ? 2 : 1)];
        if (long_index >= 0 && !is_spelled_out(word, option))
            return ql_bad_usage(arguments, "unknown option '%s'; write --%s", word, option->name);
        if (option == &help_option) {
            print_help(command, grammar);
            return QL_EXIT_OK;
        }
        add_settings(arguments, option, optarg);
    }
    arguments->operands = argv + optind;
    arguments->operand_count = argc - optind;
    if (arguments->operand_count < command->min_operands)
        return ql_bad_usage(arguments, "an argument is missing");
    if (arguments->operand_count > command->max_operands) {
        return ql_bad_usage(arguments, "unexpected argument '%s'",
                            arguments->operands[command->max_operands]);
    }
    return spares_inputs(arguments) ? command->run(arguments) : QL_EXIT_FAILURE;
}

int ql_run_command(const ql_command *command, int argc, char **argv) {
    grammar grammar = {.letters = ":"}; /* the colon keeps getopt quiet */
    for (const ql_command_option *option = command->options; option->name; option++)
        add_option(&grammar, option);
    add_option(&grammar, &help_option);

    /* A setting takes at least one character of the arguments. */
    size_t characters = 1;
    for (int i = 1; i < argc; i++) characters += strlen(argv[i]);
    ql_setting *settings = calloc(characters, sizeof *settings);
    if (!settings) return ql_complain("out of memory");
    ql_arguments arguments = {.command = command, .settings = settings};
    const int status = parse_and_run(&arguments, &grammar, argc, argv);
    free(settings);
    return status;
}

static const ql_setting *nth_setting(const ql_arguments *arguments, const char *name, int index) {
    for (int i = 0; i < arguments->setting_count; i++) {
        const ql_setting *setting = &arguments->settings[i];
        if (strcmp(setting->option->name, name) == 0 && index-- == 0) return setting;
    }
    return NULL;
}

bool ql_flag(const ql_arguments *arguments, const char *name) {
    return nth_setting(arguments, name, 0) != NULL;
}

const char *ql_nth_value(const ql_arguments *arguments, const char *name, int index) {
    const ql_setting *setting = nth_setting(arguments, name, index);
    return setting ? setting->value : NULL;
}

const char *ql_value(const ql_arguments *arguments, const char *name, const char *fallback) {
    const char *last = fallback, *value;
    for (int i = 0; (value = ql_nth_value(arguments, name, i)); i++) last = value;
    return last;
}

bool ql_integer(const ql_arguments *arguments, const char *name, int64_t least, int64_t most,
                int64_t *value) {
    const char *text = ql_value(arguments, name, NULL);
    if (!text) return true;
    char *end;
    errno = 0;
    const long long number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < least || number > most) {
        ql_bad_usage(arguments,
                     "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                     least, most, text);
        return false;
    }
    *value = number;
    return true;
}
