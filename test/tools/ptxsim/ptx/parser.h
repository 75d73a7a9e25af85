/* State shared by the PTX parser and the instruction decoders. The first error unwinds to module_load. */
#ifndef PTXSIM_PARSER_H
#define PTXSIM_PARSER_H

#include <setjmp.h>

#include "test/tools/ptxsim/ptx/program.h"

enum { SYMBOL_BUCKETS = 4096, MAX_MODIFIERS = 16, MAX_ARGUMENTS = 8, MAX_ELEMENTS = 128 };

typedef struct {
    const char *text; /* empty at the end of the input */
    int line;
} Token;

typedef enum { SYMBOL_REGISTER, SYMBOL_RANGE, SYMBOL_VARIABLE, SYMBOL_LABEL, SYMBOL_FUNCTION } SymbolKind;

typedef struct Symbol {
    struct Symbol *next_in_bucket, *previous;
    const char *name;
    SymbolKind kind;
    const Type *type;
    Operand *slots; /* of registers, assigned on first use */
    Space space;
    uint64_t address, size, alignment; /* a label's address is its instruction's index */
    bool is_dynamic;
    const Token *token; /* a variable's name, a function's signature, or a label's target list */
} Symbol;

typedef enum { TERM_REGISTER, TERM_INTEGER, TERM_FLOAT, TERM_DOUBLE, TERM_SYMBOL, TERM_SINK, TERM_TIME } TermKind;

typedef struct {
    TermKind kind;
    Operand slot;
    uint64_t value; /* a literal's bits, an offset from the register or symbol, or a timer's lowest bit */
    Symbol *symbol;
} Term;

typedef enum { ARGUMENT_PLAIN, ARGUMENT_PAIR, ARGUMENT_VECTOR, ARGUMENT_ADDRESS, ARGUMENT_TENSOR } ArgumentKind;

typedef struct {
    ArgumentKind kind;
    int count;
    Term terms[MAX_ELEMENTS];
} Argument;

typedef struct Fixup {
    struct Fixup *next;
    uint32_t *target;
    const Symbol *label;
} Fixup;

typedef struct {
    jmp_buf escape;
    int status;
    char *message;
    size_t message_size;
    Module *module;
    struct Chunk *scratch;
    const Token *token;
    int line, architecture, version, target;
    bool is_target_specific, use_fast_paths;
    Symbol *buckets[SYMBOL_BUCKETS], *newest;

    /* The kernel being decoded. */
    Kernel *kernel;
    uint32_t code_capacity, preset_capacity, local_top;
    uint32_t dynamic_alignment; /* 0 until the kernel names dynamic shared memory */
    uint32_t preset_cache[SYMBOL_BUCKETS];
    const Token *shared_names[MAX_SHARED_VARIABLES];
    Fixup *fixups;
    Symbol *return_label;
    uint32_t unused_bytes; /* what a pragma said of the next load */
    int depth;

    /* The instruction being decoded. A modifier becomes NULL once a decoder takes it. */
    const char *opcode, *modifiers[MAX_MODIFIERS];
    int modifier_count, argument_count;
    Argument arguments[MAX_ARGUMENTS];
} Parser;

/* tokens.c */
_Noreturn void refuse(Parser *parser, const char *format, ...) PRINTF_LIKE(2);
void *chunk_allocate(Parser *parser, struct Chunk **chunks, size_t size);
void chunks_free(struct Chunk *chunks);
void *grow_array(Parser *parser, void *array, uint32_t count, uint32_t *capacity, size_t element_size);
char *keep_text(Parser *parser, const char *text);
void tokenize(Parser *parser, const char *text);
bool token_is(const Token *token, const char *text);
const char *next_token(Parser *parser);
bool accept_token(Parser *parser, const char *text);
void expect_token(Parser *parser, const char *text);
void skip_group(Parser *parser, const char *open, const char *close);
Term parse_literal(Parser *parser);
uint32_t parse_count(Parser *parser);

/* symbols.c */
const Type *type_named(const char *name);
Symbol *declare(Parser *parser, const char *name, SymbolKind kind);
Symbol *find_symbol(Parser *parser, const char *name);
void leave_scope(Parser *parser, const Symbol *newest_outside);
void parse_registers(Parser *parser);
Symbol *parse_declarator(Parser *parser, Space space);
bool parse_variable(Parser *parser);
uint64_t symbol_address(Parser *parser, Symbol *symbol);

/* operands.c */
void parse_arguments(Parser *parser);
void expect_arguments(Parser *parser, int count);
bool take(Parser *parser, const char *modifier);
/* Takes one of the space-separated `choices` and returns its position, or -1. */
int take_choice(Parser *parser, const char *choices);
int require_choice(Parser *parser, const char *choices);
const Type *take_type(Parser *parser);
uint64_t literal_bits(Parser *parser, const Term *term, const Type *type);
Operand constant_slot(Parser *parser, uint64_t value, int bits);
Operand term_source(Parser *parser, const Term *term, const Type *type, bool may_be_wider);
Operand term_destination(Parser *parser, const Term *term, const Type *type, bool may_be_wider);
const Term *plain_term(Parser *parser, int index);
const Term *vector_terms(Parser *parser, int index, int count);
uint64_t literal_argument(Parser *parser, int index);
Operand source(Parser *parser, int index, const Type *type);
Operand destination(Parser *parser, int index, const Type *type);
/* Decodes `d` or `d|p` into the first two operands. */
void destination_pair(Parser *parser, Instruction *instruction, const Type *type);
void require_target(Parser *parser, int target);

/* statements.c */
void parse_kernel_body(Parser *parser);

/* miscompiled.c */
void refuse_miscompiled(Parser *parser);

/* in_flight.c */
void watch_product_registers(Parser *parser);

/* Each decoder returns false when the instruction belongs to another family. */
bool decode_floating(Parser *parser, Instruction *instruction);
bool decode_integer(Parser *parser, Instruction *instruction);
bool decode_move(Parser *parser, Instruction *instruction);
bool decode_memory(Parser *parser, Instruction *instruction);
bool decode_collective(Parser *parser, Instruction *instruction);
bool decode_matrix(Parser *parser, Instruction *instruction);
bool decode_warpgroup(Parser *parser, Instruction *instruction);
bool decode_mbarrier(Parser *parser, Instruction *instruction);
bool decode_bulk(Parser *parser, Instruction *instruction);
bool decode_hint(Parser *parser, Instruction *instruction);
void decode_read_time(Parser *parser, Instruction *instruction);
void decode_address(Parser *parser, Instruction *instruction, int index);
/* Decodes `d, a, b, ...` for a lane function; `sources` ends with NULL. */
void decode_lanewise(Parser *parser, Instruction *instruction, LaneFunction *lane, const Type *result,
                     const Type *const *sources);
/* Replaces the handler of a common instruction with vector code. */
void choose_fast_path(Instruction *instruction);

/* The position of `word` among the space-separated `words`, or -1. */
int word_index(const char *words, const char *word);

#endif
