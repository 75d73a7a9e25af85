#include "codegen/report/kernel_report.h"

static NodeReport node_report(const SourceNode *node)
{
    const char *name = source_node_name(node);
    return (NodeReport){name == node->target ? "" : name, node->target, node->origin, node};
}

KernelReport kernel_report(Arena *arena, const Step *step, bool at_load)
{
    const Kernel *kernel = step->kernel;
    KernelReport report = {NULL, kernel_kind(kernel), kernel->boundary, at_load};
    FOR_EACH (launch, step->launches) {
        bool runs = !launch->condition || sym_typical(launch->condition);
        if (!report.name && (runs || launch == &LAST(step->launches)))
            report.name = launch->code->name;
        for (int axis = 0; axis < 3; axis++)
            runs &= !launch->grid[axis] || sym_typical(launch->grid[axis]) > 0;
        report.launches += runs;
    }
    FOR_EACH (origin, kernel->origins)
        if (*origin)
            PUSH(arena, report.nodes, node_report(*origin));
    report.main_node = report.nodes.count - 1;
    for (int k = 0; k < report.nodes.count; k++)
        if (report.nodes.items[k].source == kernel->main_origin)
            report.main_node = k;
    report.product_type = step->cost->product_type;
    report.skips_keys = step->cost->skips_keys;
    return report;
}

StringList kernel_report_node_names(Arena *arena, const KernelReport *report)
{
    StringList names = {0};
    FOR_EACH (node, report->nodes)
        PUSH(arena, names, *node->name ? node->name : node->target);
    return names;
}

void kernel_report_write(yajl_gen json, const KernelReport *report)
{
    yajl_gen_map_open(json);
    json_put_string(json, "name", report->name);
    json_put_string(json, "form", report->form);
    json_put_string(json, "phase", report->at_load ? "prepare" : "run");
    json_put_integer(json, "launches", report->launches);
    json_put_string(json, "boundary", report->boundary);
    if (report->main_node != report->nodes.count - 1)
        json_put_integer(json, "main_node", report->main_node);
    if (report->product_type)
        json_put_string(json, "product_type", report->product_type);
    if (report->skips_keys) {
        json_put(json, "skips_keys");
        yajl_gen_bool(json, true);
    }
    json_open_array(json, "nodes");
    FOR_EACH (node, report->nodes) {
        yajl_gen_map_open(json);
        json_put_string(json, "name", node->name);
        json_put_string(json, "target", node->target);
        if (node->origin)
            json_put_string(json, "origin", node->origin);
        yajl_gen_map_close(json);
    }
    yajl_gen_array_close(json);
    yajl_gen_map_close(json);
}

KernelReport kernel_report_read(Arena *arena, const Tree *kernel)
{
    KernelReport report = {string_member(kernel, "name"), string_member(kernel, "form"),
                           tree_text(tree_find(kernel, "boundary")), strcmp(string_member(kernel, "phase"), "run") != 0,
                           integer_member(kernel, "launches")};
    TreeList nodes = array_member(kernel, "nodes");
    FOR_EACH (node, nodes)
        PUSH(arena, report.nodes,
             (NodeReport){string_member(node, "name"), string_member(node, "target"),
                          tree_text(tree_find(node, "origin"))});
    int64_t place = tree_find(kernel, "main_node") ? integer_member(kernel, "main_node") : -1;
    report.main_node = place >= 0 && place < nodes.count ? (int)place : nodes.count - 1;
    report.product_type = tree_text(tree_find(kernel, "product_type"));
    report.skips_keys = tree_find(kernel, "skips_keys") != NULL;
    return report;
}
