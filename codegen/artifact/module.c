/* The code of one target in the plan's C file. */
#include "codegen/artifact/variant.h"
#include "ir/source/custom.h"

static bool include_gpu_code(Package *package, Source *source, const Variant *variant, const char *name, Text *members)
{
    Arena *arena = source->text.arena;
    const Target *target = variant->program->target;
    const char *ptx = arena_format(arena, "%s_ptx", name), *cubin = arena_format(arena, "%s_cubin", name);
    const char *stem = arena_format(arena, "%s.%s", package->identifier, target->name);
    if (source->ptx_apart)
        text_format(&source->text, "HIDDEN extern const char %s[];\n", ptx);
    else
        define_included(source, "char", ptx, (NamedFile){arena_format(arena, "%s.ptx", stem), variant->text});
    text_format(members, "    .compute_capability = %d,\n    .ptx = %s,\n", target->rank, ptx);
    if (target->has_wgmma)
        text_append(members, "    .has_wgmma = true,\n");
    if (!package->artifact->cubins || !variant->program->codes.count)
        return true;
    Bytes assembled;
    if (!assemble_cubin(package, variant, &assembled))
        return false;
    define_included(source, "char", cubin, (NamedFile){arena_format(arena, "%s.cubin", stem), assembled});
    text_format(members, "    .cubin = %s,\n", cubin);
    return true;
}

static Table kernel_rows(const Program *program, Source *source, Module *module)
{
    Arena *arena = source->text.arena;
    Table rows = table_create(source, NULL);
    FOR_EACH (item, program->codes) {
        const KernelCode *code = *item;
        const char *name = c_string(arena, code->name);
        int index;
        if (program->target->backend->code->is_one_module) {
            index = table_add(&rows, NULL, "{%s, NULL, %d, %d, %d, %d}", name, code->threads, code->shared_bytes,
                              code->tensor_maps, code->is_persistent);
        } else {
            index = table_add(&rows, NULL, "{%s, %s}", name, code->name);
            text_format(&source->text, "HIDDEN PlanFunction %s;\n", code->name);
        }
        *map_slot(arena, &module->kernel_of_code, item, sizeof *item) = COPY_ARRAY(arena, int, &index, 1);
    }
    if (rows.count)
        text_append(&source->text, "\n/* name, function, threads, shared bytes, tensor maps, whether persistent */\n");
    return rows;
}

bool module_define(Package *package, Source *source, int variant, Module *module)
{
    Arena *arena = source->text.arena;
    const Variant *compiled = &package->artifact->variants[variant];
    const Target *target = compiled->program->target;
    const CodeRules *rules = target->backend->code;
    const char *name = arena_format(arena, "variant_%d", variant);
    Text members = {arena};
    text_format(&source->text, "/* ---- The code for %s ---- */\n\n", target->name);
    text_format(&members, "    .name = %s,\n    .device_type = %s,\n", c_string(arena, target->name),
                rules->device_type);
    if (rules->is_one_module && !include_gpu_code(package, source, compiled, name, &members))
        return false;
    FOR_EACH (op, compiled->program->externals)
        text_format(&source->text, "HIDDEN PlanExternal %s;\n", external_name(arena, *op));
    Table kernels = kernel_rows(compiled->program, source, module);
    text_format(&members, "    .kernels = %s,\n    .kernel_count = %d,\n    .alignment = %d,\n",
                table_define(source, &kernels, "PlanKernel", arena_format(arena, "%s_kernels", name)), kernels.count,
                rules->slot_alignment);
    module->members = text_string(&members);
    return true;
}
