/* Mutable, aliasing PyTorch tensors on top of pure values.
 *
 * A storage holds the value that its elements have now. A tensor is a map into a storage: a chain of views composes
 * into one. Reading is a view of the storage, and writing gives the storage a new value, which every alias then sees.
 * Strides are PyTorch's. They decide only whether an op aliases or copies, never how anything is laid out. */
#ifndef FXC_PASSES_DECOMPOSE_TENSORS_TENSOR_H
#define FXC_PASSES_DECOMPOSE_TENSORS_TENSOR_H

#include "ir/builder/builder.h"

/* When eager PyTorch may lay a tensor out otherwise than its strides say. */
typedef struct {
    Sym sizes;       /* at the sizes that meet this condition; may be NULL */
    uint64_t inputs; /* or when one of these inputs lies otherwise than its example; the last bit is all the rest */
} Doubt;

typedef struct Fork Fork;
typedef struct Link Link;

typedef struct {
    Value value;               /* see storage_value */
    const Sym *strides;        /* NULL when contiguous */
    Block *block;              /* where it was made */
    bool sealed;               /* a write would show that a repetition was rolled up */
    const char *duplicated_by; /* why another storage stands for the same memory; forbids writes */
    Sym offset;                /* of its first element in PyTorch's storage; may be NULL for 0 */
    bool has_name;             /* so a node that gives it gives an alias */
    Link *link;                /* to the tensor that it is a copy of at some sizes, and an alias of at others */
    const Fork *writer;        /* the fork of the tensor that was written last, and when */
    int64_t written_at;
    const SourceWeight *weight; /* whose memory it is; may be NULL */
} Storage;

/* How far the coordinates of a slice, where it is empty, start past its place in PyTorch's storage. */
typedef struct Overshoot {
    Sym elements;
    const struct Overshoot *earlier;
} Overshoot;

typedef struct {
    Storage *storage;
    DType dtype; /* differs from the storage's in a bitcast view, and in a complex tensor: see pairs.h */
    Shape shape;
    const Sym *coordinates; /* in the storage, as in IndexMap; NULL for the storage as it is */
    const Sym *strides;     /* NULL when contiguous; see tensor_strides */
    bool overlaps;          /* set by a view whose elements may share places, such as unfold; forbids writes */
    const char *unreadable; /* why a node that reads it is refused */
    Value on_cuda;          /* what CUDA's kernel saves for the gradient where the CPU's leaves this empty */
    Doubt doubt;
    const Fork *fork; /* the latest op, among those that made this view, that copies for other strides */
    const Overshoot *overshoot;
    bool is_negated;       /* it holds the opposite of its memory; or the conjugate, if it is complex */
    uint64_t batch_levels; /* a bit for each vmap that it has a first dimension for */
} Tensor;

/* Refuses the model and leaves the node at once. In this pass every error of the builder does the same, so no
 * decomposition ever sees a value that follows one. */
_Noreturn void fail(Builder *b, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A shape under construction, for writing index maps. Start from `Domain domain = {0}`. */
typedef struct {
    int rank;
    Sym sizes[MAXIMUM_RANK];
} Domain;

/* Appends a dimension and returns its index variable. */
Sym domain_add(Builder *b, Domain *domain, Sym size);
/* Appends dimensions [first, end) of `shape`. Unless it is NULL, indices[d] gets the index variable of each. */
void domain_add_range(Builder *b, Domain *domain, Shape shape, int first, int end, Sym *indices);
Shape domain_shape(Builder *b, const Domain *domain);

/* With a storage of its own. `strides` may be NULL. */
Tensor *tensor_create(Builder *b, Value value, const Sym *strides);
Value tensor_read(Builder *b, const Tensor *tensor);
/* `value` has the tensor's type, and is broadcast to its shape. */
void tensor_write(Builder *b, const Tensor *tensor, Value value);

/* `view` where the condition `aliases` holds, and elsewhere a copy of it with these strides, which may be NULL.
 * `lies_alike` is the condition under which the view has those strides too. */
Tensor *alias_or_copy(Builder *b, const Tensor *view, Sym aliases, Sym lies_alike, const Sym *strides);
/* For an alias that the graph also reads in place of its operand: every write through it counts as seen there. */
void tensor_stand_for_operand(Builder *b, Tensor *tensor);
/* Refuses from now on whatever would show whether the tensor is an alias or a copy. */
void tensor_doubt_aliasing(Builder *b, Tensor *tensor);
bool layout_is_unknown(const Tensor *tensor);
/* Unless the current node records its layout, the tensor may lie otherwise at the sizes that meet the condition. */
void doubt_unless_recorded(Builder *b, Tensor *tensor, Sym sizes);
Doubt doubt_of_either(Doubt x, Doubt y);

/* What it holds now, with the writes to any tensor that it may be an alias of. */
Value storage_value(Builder *b, const Storage *storage);
/* The storage that every write to this one may reach. */
Storage *original_storage(Storage *storage);
/* From coordinates in the tensor to coordinates in its storage. */
const Sym *storage_coordinates(Builder *b, const Tensor *tensor, const Sym *coordinates);
/* Gives a storage a new value of the same type and shape, also from within a branch or a loop. */
void storage_update(Builder *b, Storage *storage, Value value);

Tensor *tensor_alias(Builder *b, const Tensor *tensor);
/* `coordinates` has one entry for each dimension of `tensor`, linear in the indices of `shape`. */
Tensor *tensor_view(Builder *b, const Tensor *tensor, Shape shape, const Sym *coordinates);
/* Dimension d of the result is order[d] of the tensor. Those that are left out have the size 1. */
Tensor *tensor_permute(Builder *b, const Tensor *tensor, const int *order, int rank);
/* Always an alias. `aliases`, unless NULL, gets the condition under which PyTorch's reshape is one too. */
Tensor *tensor_reshape(Builder *b, const Tensor *tensor, Shape shape, Sym *aliases);
/* The bounds are taken as they are. */
Tensor *tensor_slice(Builder *b, const Tensor *tensor, int axis, Sym start, Sym length, Sym step);
Tensor *tensor_select(Builder *b, const Tensor *tensor, int axis, Sym index);

const Sym *tensor_strides(Builder *b, const Tensor *tensor);
/* Strides without gaps. `order` lists the dimensions from the outermost in; NULL is 0, 1, 2, ... */
const Sym *dense_strides(Builder *b, Shape shape, const int *order);
const Sym *channels_last_strides(Builder *b, Shape shape);
/* Of its first element in PyTorch's storage. */
Sym tensor_offset(Builder *b, const Tensor *tensor);
/* Dimensions of size 1 may have any stride, and NULL is contiguous. The first asks whether that holds at all sizes, and
 * the second gives the condition. */
bool tensor_has_strides(Builder *b, const Tensor *tensor, const Sym *strides);
Sym strides_match(Builder *b, const Tensor *tensor, const Sym *strides);
bool may_overlap(Builder *b, Shape shape, const Sym *strides);
/* Contiguous, even in the strides of its dimensions of size 1, by which PyTorch tells memory formats apart. */
bool is_row_major(Builder *b, const Tensor *tensor);
/* The condition under which PyTorch takes the tensor's memory format to be channels-last. It may have gaps. */
Sym suggests_channels_last(Builder *b, const Tensor *tensor);
/* The order of dimensions, from the outermost in, that an elementwise op gives its result. */
void order_like(Builder *b, Shape shape, const Tensor *const *operands, int count, int *order);
/* Dense strides in that order. May be NULL. */
const Sym *strides_like(Builder *b, Shape shape, const Tensor *const *operands, int count);

#endif
