/* The parts of a random scheme. */
#ifndef QL_DRAW_H
#define QL_DRAW_H

#include "dice.h"
#include "scheme/scheme.h"
#include "scheme/text.h"

/* Writes the sentence, with each $name replaced by one of the things that it can stand for. */
void ql_draw_sentence(ql_writer *out, const char *sentence, ql_dice *dice);

/* Writes an explicit store for the scheme's codes and some of its fields. */
void ql_draw_store(ql_writer *out, const ql_scheme *scheme, ql_dice *dice);

#endif
