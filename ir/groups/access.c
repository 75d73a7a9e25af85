/* Which elements a root reads, and whether that is one to one. */
#include <string.h>

#include "ir/groups/groups.h"

Shape root_domain(const Partition *p, Value root)
{
    if (root->op == OP_SCATTER)
        return root->operands.items[1]->shape;
    return root->op == OP_REDUCE && !placement_of(p, root)->fold ? root->operands.items[0]->shape : root->shape;
}

const Sym *canonical_indices(Arena *arena, Shape shape)
{
    Sym *indices = NEW_ARRAY(arena, Sym, shape.rank);
    shape_indices(shape, indices);
    return indices;
}

static const Sym *substitute_all(Arena *arena, const Sym *expressions, int count, const Sym *variables,
                                 const Sym *replacements, int variable_count)
{
    Sym *results = NEW_ARRAY(arena, Sym, count);
    for (int k = 0; k < count; k++)
        results[k] = sym_substitute(expressions[k], variables, replacements, variable_count);
    return results;
}

const Sym *evaluate_at(Arena *arena, const Sym *expressions, int count, Shape domain, const Sym *at)
{
    Sym variables[MAXIMUM_RANK];
    shape_indices(domain, variables);
    return substitute_all(arena, expressions, count, variables, at, domain.rank);
}

IndexMap map_at(Arena *arena, const IndexMap *map, int rank, Shape domain, const Sym *at, const Sym *data,
                int data_count)
{
    Sym variables[2 * MAXIMUM_RANK], replacements[2 * MAXIMUM_RANK];
    int count = domain.rank + data_count;
    REQUIRE(count <= COUNT_OF(variables));
    shape_indices(domain, variables);
    for (int k = 0; k < count; k++) {
        replacements[k] = k < domain.rank ? at[k] : data[k - domain.rank];
        if (k >= domain.rank)
            variables[k] = sym_index(k, map->data_extents[k - domain.rank]);
    }
    return (IndexMap){.coordinates = substitute_all(arena, map->coordinates, rank, variables, replacements, count),
                      .valid = map->valid ? sym_substitute(map->valid, variables, replacements, count) : NULL};
}

const Sym *extend_point(Arena *arena, const Sym *at, int rank, Shape shape)
{
    Sym *point = NEW_ARRAY(arena, Sym, shape.rank);
    for (int d = 0; d < shape.rank; d++)
        point[d] = d < rank ? at[d] : sym_fresh_index(shape.sizes[d]);
    return point;
}

const Sym *column_point(Arena *arena, Value matmul, const Sym *at, const Sym *row_point)
{
    int batch = matmul->matmul.batch_rank, depth = matmul->matmul.k_rank;
    int column = matmul->shape.rank - 1;
    Sym *point = NEW_ARRAY(arena, Sym, batch + 1 + depth);
    for (int d = 0; d < batch + 1 + depth; d++)
        point[d] = d < batch ? at[d] : d == batch ? at[column] : row_point[column + d - batch - 1];
    return point;
}

/* Each coordinate is an index of the domain. */
static bool invert_permutation(Shape domain, const Sym *coordinates, Shape source, const Sym *indices, Sym *inverse)
{
    for (int d = 0; d < source.rank; d++) {
        Sym coordinate = coordinates[d];
        if (sym_is(source.sizes[d], 1))
            continue;
        if (coordinate->kind != SYM_INDEX || coordinate->value >= domain.rank ||
            sym_extent(coordinate) != source.sizes[d] || !sym_is(inverse[coordinate->value], 0))
            return false;
        inverse[coordinate->value] = indices[d];
    }
    return true;
}

/* A reshape, then a permutation: each index of the domain is a digit of the position in the source. */
static bool invert_digits_of_source(SymTable *table, Shape domain, const Sym *coordinates, Shape source,
                                    const Sym *indices, Sym *inverse)
{
    int order[MAXIMUM_RANK];
    if (!shape_order_of_position(domain, sym_flatten(table, coordinates, source.sizes, source.rank), order))
        return false;
    Sym position = sym_flatten(table, indices, source.sizes, source.rank), weight = sym_constant(table, 1);
    for (int place = domain.rank - 1; place >= 0; place--) {
        int d = order[place];
        inverse[d] = sym_modulo(sym_divide(position, weight), domain.sizes[d]);
        weight = sym_multiply(weight, domain.sizes[d]);
    }
    return true;
}

/* A permutation, then a reshape: each coordinate is a digit of the position in the domain. */
static bool invert_digits_of_domain(SymTable *table, Shape domain, const Sym *coordinates, Shape source,
                                    const Sym *indices, Sym *inverse)
{
    Sym own[MAXIMUM_RANK];
    shape_indices(domain, own);
    Sym position = sym_flatten(table, own, domain.sizes, domain.rank);
    Sym weight = sym_constant(table, 1), rebuilt = sym_constant(table, 0);
    bool placed[MAXIMUM_RANK] = {0};
    for (int round = 0; round < source.rank; round++) {
        Sym shifted = sym_divide(position, weight);
        int d = source.rank - 1;
        while (d >= 0 && (placed[d] || coordinates[d] != sym_modulo(shifted, source.sizes[d])))
            d--;
        if (d < 0)
            return false;
        placed[d] = true;
        rebuilt = sym_add(rebuilt, sym_multiply(indices[d], weight));
        weight = sym_multiply(weight, source.sizes[d]);
    }
    sym_unflatten(rebuilt, domain.sizes, domain.rank, inverse);
    return true;
}

/* Digits of the source, once an index that a coordinate divides is taken as two, as a head is its group and its place
 * in that. */
static bool invert_with_split(Partition *p, Shape domain, const Sym *coordinates, Shape source, const Sym *indices,
                              Sym *inverse)
{
    int split = -1;
    Sym divisor = NULL, sizes[MAXIMUM_RANK], at[MAXIMUM_RANK], digits[MAXIMUM_RANK];
    for (int d = 0; d < source.rank; d++) {
        if (coordinates[d]->kind == SYM_DIVIDE && coordinates[d]->operands[0]->kind == SYM_INDEX) {
            split = (int)coordinates[d]->operands[0]->value;
            divisor = coordinates[d]->operands[1];
        }
    }
    REQUIRE(domain.rank >= 0);
    if (split < 0 || split >= domain.rank || domain.rank >= MAXIMUM_RANK)
        return false;
    if (!sym_is_constant(divisor) || divisor->value < 2 || !sym_proves_multiple(domain.sizes[split], divisor))
        return false;
    for (int d = 0; d < domain.rank; d++)
        sizes[d] = d == split ? sym_divide(domain.sizes[d], divisor) : domain.sizes[d];
    sizes[domain.rank] = divisor;
    Shape finer = {domain.rank + 1, sizes};
    shape_indices(finer, at);
    at[split] = sym_add(sym_multiply(at[split], divisor), at[domain.rank]);
    if (!invert_digits_of_source(p->table, finer, evaluate_at(p->arena, coordinates, source.rank, domain, at), source,
                                 indices, digits))
        return false;
    for (int d = 0; d < domain.rank; d++)
        inverse[d] = d == split ? sym_add(sym_multiply(digits[d], divisor), digits[domain.rank]) : digits[d];
    return true;
}

const Sym *invert_coordinates(Partition *p, Shape domain, const Sym *coordinates, Shape source)
{
    Sym elements = shape_elements(p->table, domain);
    if (elements != shape_elements(p->table, source) || sym_is(elements, 0))
        return NULL;
    Sym indices[MAXIMUM_RANK], inverse[MAXIMUM_RANK];
    shape_indices(source, indices);
    for (int d = 0; d < domain.rank; d++)
        inverse[d] = sym_constant(p->table, 0);
    /* Each later attempt writes every entry. */
    bool found = invert_permutation(domain, coordinates, source, indices, inverse) ||
                 invert_digits_of_source(p->table, domain, coordinates, source, indices, inverse) ||
                 invert_digits_of_domain(p->table, domain, coordinates, source, indices, inverse) ||
                 (p->rules->splits_axes && invert_with_split(p, domain, coordinates, source, indices, inverse));
    return found ? COPY_ARRAY(p->arena, Sym, inverse, domain.rank) : NULL;
}

Sym slice_start(Shape domain, const Sym *coordinates, Shape source)
{
    int last = source.rank - 1;
    if (domain.rank != source.rank || last < 0)
        return NULL;
    for (int d = 0; d < last; d++)
        if (domain.sizes[d] != source.sizes[d] || coordinates[d] != sym_index(d, domain.sizes[d]))
            return NULL;
    Sym start = sym_subtract(coordinates[last], sym_index(last, domain.sizes[last]));
    return start->indices ? NULL : start;
}

typedef struct {
    Partition *p;
    Shape domain;
    AccessList accesses;
} Finder;

static void add_access(Finder *f, Value node, const Sym *at)
{
    FOR_EACH (known, f->accesses)
        if (known->node == node &&
            (!node->shape.rank || !memcmp(known->coordinates, at, node->shape.rank * sizeof *at)))
            return;
    PUSH(f->p->arena, f->accesses, (Access){node, at, invert_coordinates(f->p, f->domain, at, node->shape) != NULL});
}

static void find_in_operands(Finder *f, Value node, const Sym *at);

/* The choice of roots bounds the size of an inlined tree, so no memory of visits is needed. */
static void find_in(Finder *f, Value node, const Sym *at)
{
    if (is_source(f->p, node))
        add_access(f, node, at);
    else
        find_in_operands(f, node, at);
}

static void find_in_operands(Finder *f, Value node, const Sym *at)
{
    Arena *arena = f->p->arena;
    Value *operands = node->operands.items;
    int first_at_point = 0;
    if (value_class(node) == CLASS_MOVEMENT) {
        int data_count = node_index_count(node);
        Sym *data = NEW_ARRAY(arena, Sym, data_count);
        for (int k = 0; k < data_count; k++)
            data[k] = sym_fresh_index(node->map.data_extents[k]);
        IndexMap map = map_at(arena, &node->map, operands[0]->shape.rank, node->shape, at, data, data_count);
        find_in(f, operands[0], map.coordinates);
        first_at_point = 1;
    } else if (node->op == OP_MATMUL) {
        const Sym *row_point = extend_point(arena, at, node->shape.rank - 1, operands[0]->shape);
        for (int k = 0; k < node->operands.count; k++)
            find_in(f, operands[k], k % 2 ? column_point(arena, node, at, row_point) : row_point);
        return;
    } else if (node->op == OP_SCATTER || node->op == OP_LOG_SUM_EXP) {
        first_at_point = 1;
    } else if (placement_of(f->p, node)->fold) {
        at = extend_point(arena, at, node->shape.rank, operands[0]->shape);
    }
    for (int k = first_at_point; k < node->operands.count; k++)
        find_in(f, operands[k], at);
}

AccessList find_accesses(Partition *p, Value root)
{
    Finder finder = {p, root_domain(p, root)};
    sym_restart_indices(p->table, 0);
    find_in_operands(&finder, root, canonical_indices(p->arena, finder.domain));
    return finder.accesses;
}
