/* Mutable, aliasing PyTorch tensors on top of pure values.
 *
 * A storage holds the value that its elements have now. A tensor is a map into a storage: a chain of views composes
 * into one. Reading is a view of the storage, and writing gives the storage a new value, which every alias then sees.
 * Strides are PyTorch's. They decide only whether an op aliases or copies, never how anything is laid out. */
#ifndef FXC_DECOMPOSE_TENSOR_H
#define FXC_DECOMPOSE_TENSOR_H

#include "ir/builder.h"

typedef struct {
    Value value;
    const Sym *strides;          /* NULL when contiguous */
    Block *block;                /* where it was made */
    const SourceNode *sealed_by; /* a write shows that the repetition which starts here must not be rolled up */
    const char *twinned_by;      /* why another storage stands for the same memory; forbids writes */
} Storage;

typedef struct {
    Storage *storage;
    DType dtype; /* differs from the storage's in a bitcast view */
    Shape shape;
    const Sym *coordinates; /* in the storage, as in IndexMap; NULL for the storage as it is */
    const Sym *strides;     /* NULL when contiguous; see tensor_strides */
    bool overlaps;          /* set by a view whose elements may share places, such as unfold; forbids writes */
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

/* Gives a storage a new value of the same type and shape, also from within a branch or a loop. */
void storage_update(Builder *b, Storage *storage, Value value);

Tensor *tensor_alias(Builder *b, const Tensor *tensor);
/* `coordinates` has one entry for each dimension of `tensor`, linear in the indices of `shape`. */
Tensor *tensor_view(Builder *b, const Tensor *tensor, Shape shape, const Sym *coordinates);
/* Always an alias. `copies`, unless NULL, tells whether PyTorch's reshape would have had to copy. */
Tensor *tensor_reshape(Builder *b, const Tensor *tensor, Shape shape, bool *copies);
/* The bounds are taken as they are. */
Tensor *tensor_slice(Builder *b, const Tensor *tensor, int axis, Sym start, Sym length, Sym step);
Tensor *tensor_select(Builder *b, const Tensor *tensor, int axis, Sym index);

const Sym *tensor_strides(Builder *b, const Tensor *tensor);
/* Strides without gaps. `order` lists the dimensions from the outermost in; NULL is 0, 1, 2, ... */
const Sym *dense_strides(Builder *b, Shape shape, const int *order);
const Sym *channels_last_strides(Builder *b, Shape shape);
/* Dimensions of size 1 may have any stride. */
bool tensor_has_strides(Builder *b, const Tensor *tensor, const Sym *strides);
/* The strides that an elementwise op gives its result: dense, in the order of the operands'. May be NULL. */
const Sym *strides_like(Builder *b, Shape shape, const Tensor *const *operands, int count);

#endif
