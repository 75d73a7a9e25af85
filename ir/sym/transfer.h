/* Ways to take expressions to another table. A table belongs to one thread. */
#ifndef FXC_IR_SYM_TRANSFER_H
#define FXC_IR_SYM_TRANSFER_H

#include "ir/sym/sym.h"

/* A table with the same expressions. Several threads may clone one table that none of them changes. */
SymTable *sym_table_clone(Arena *arena, const SymTable *original);
/* The clone's own for one of those expressions, or NULL for NULL. */
Sym sym_in_clone(const SymTable *clone, Sym original);

/* Writes expressions with their variables numbered by first use, so that those which differ only in the identity of
 * their variables give the same bytes. Only one writer of a table may be in use at a time. */
typedef struct {
    Text *text;
    uint64_t mark;
    int count;         /* of the nodes so far */
    SymList arguments; /* what each symbol so far stands for; in the text's arena */
} SymWriter;

/* The symbols in `known` get no description: the reader must have been given their values. */
SymWriter sym_writer(Text *text, SymTable *table, SymList known);
/* The expression may be NULL. */
void sym_write(SymWriter *writer, Sym a);
/* Writes `multiple * s + value % multiple` for a symbol s of its own, in place of a constant that is not negative. */
void sym_write_as_argument(SymWriter *writer, Sym value, int64_t multiple);

typedef struct {
    Arena *arena;
    Bytes *rest;
    SymTable *table;
    SymList nodes;
    SymList symbols; /* those that it has made, in the order of the writer's arguments */
} SymReader;

SymReader sym_reader(Arena *arena, Bytes *rest, SymTable *table, SymList known);
Sym sym_read(SymReader *reader);

#endif
