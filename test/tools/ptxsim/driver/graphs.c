/* Graphs, stream capture and their rules. A graph is a chain of operations, captured from one stream or added. */
#include <stdlib.h>

#include "test/tools/ptxsim/driver/driver.h"

struct Graph {
    Handle handle;
    Queue nodes;
    Graph *source; /* of an executable */
};

static _Thread_local CaptureMode thread_mode;

int invalidate_capture(Stream *stream, int status, const char *cause)
{
    if (stream->capture == CAPTURE_ACTIVE)
        stream->capture = CAPTURE_INVALIDATED;
    return broken_rule(status, "%s", cause);
}

int check_unsafe_call(void)
{
    for (Handle *handle = driver.handles[HANDLE_STREAM]; handle && thread_mode != CAPTURE_RELAXED;
         handle = handle->next) {
        Stream *stream = (Stream *)handle;
        if (stream->capture == CAPTURE_NONE || stream->capture_mode == CAPTURE_RELAXED)
            continue;
        if (pthread_equal(stream->capturing_thread, pthread_self()) ||
            (stream->capture_mode == CAPTURE_GLOBAL && thread_mode == CAPTURE_GLOBAL))
            return invalidate_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture");
    }
    return CUDA_SUCCESS;
}

static Stream *capture_that_blocks(const Stream *stream)
{
    for (Handle *handle = driver.handles[HANDLE_STREAM]; handle && stream == &driver.legacy_stream;
         handle = handle->next)
        if (((Stream *)handle)->is_blocking && ((Stream *)handle)->capture != CAPTURE_NONE)
            return (Stream *)handle;
    return NULL;
}

int check_stream_use(Stream *stream)
{
    Stream *capturing = capture_that_blocks(stream);
    if (capturing)
        return invalidate_capture(capturing, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                                  "the legacy stream cannot be used while a blocking stream captures");
    REQUIRE(stream->capture != CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error invalidated the capture");
    return CUDA_SUCCESS;
}

int cuStreamBeginCapture_v2(Stream *stream, int mode)
{
    ENTER(NEEDS_CONTEXT);
    TRY(resolve_stream(&stream));
    REQUIRE(mode >= 0 && mode <= CAPTURE_RELAXED, CUDA_ERROR_INVALID_VALUE, "unknown capture mode %d", mode);
    REQUIRE(stream != &driver.legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    REQUIRE(stream->capture == CAPTURE_NONE, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    stream->capture = CAPTURE_ACTIVE;
    stream->capture_mode = (CaptureMode)mode;
    stream->capturing_thread = pthread_self();
    return CUDA_SUCCESS;
}

int cuStreamIsCapturing(Stream *stream, int *state)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(state);
    TRY(resolve_stream(&stream));
    REQUIRE(!capture_that_blocks(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    *state = (int)stream->capture;
    return CUDA_SUCCESS;
}

int cuStreamEndCapture(Stream *stream, Graph **graph)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(graph);
    *graph = NULL;
    TRY(resolve_stream(&stream));
    REQUIRE(stream->capture != CAPTURE_NONE, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    REQUIRE(stream->capture_mode == CAPTURE_RELAXED || pthread_equal(stream->capturing_thread, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    int status = check_stream_use(stream);
    stream->capture = CAPTURE_NONE;
    *graph = status ? NULL : handle_create(HANDLE_GRAPH, sizeof **graph);
    if (!*graph) {
        queue_clear(&stream->captured);
        return status ? status : CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*graph)->nodes = stream->captured;
    stream->captured = (Queue){0};
    driver.totals.graph_captures++;
    return CUDA_SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    ENTER(NEEDS_NOTHING);
    REQUIRE(mode && *mode >= 0 && *mode <= CAPTURE_RELAXED, CUDA_ERROR_INVALID_VALUE, "unknown capture mode");
    CaptureMode previous = thread_mode;
    thread_mode = (CaptureMode)*mode;
    *mode = (int)previous;
    return CUDA_SUCCESS;
}

int cuGraphCreate(Graph **graph, unsigned flags)
{
    ENTER(NEEDS_INIT);
    REQUIRE_POINTER(graph);
    REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE, "unknown flags %u", flags);
    *graph = handle_create(HANDLE_GRAPH, sizeof **graph);
    REQUIRE(*graph, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    return CUDA_SUCCESS;
}

int cuGraphAddKernelNode_v2(GraphNode **node, Graph *graph, GraphNode *const *dependencies, size_t dependency_count,
                            const KernelNodeParameters *parameters)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(node);
    TRY(handle_check(HANDLE_GRAPH, graph));
    bool extends_chain = graph->nodes.first
                             ? dependency_count == 1 && dependencies && dependencies[0] == graph->nodes.last
                             : !dependency_count;
    REQUIRE(extends_chain, CUDA_ERROR_NOT_SUPPORTED, "a node must depend on exactly the one added before it");
    Work work;
    uint8_t bytes[PARAMETER_LIMIT] = {0};
    TRY(describe_launch(parameters, &work, bytes));
    REQUIRE(queue_append(&graph->nodes, &work, bytes), CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    *node = graph->nodes.last;
    return CUDA_SUCCESS;
}

/* Launches that are already queued hold copies of the nodes, so they keep their parameters, as the driver promises. */
int cuGraphExecKernelNodeSetParams_v2(Graph *executable, GraphNode *node, const KernelNodeParameters *parameters)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_EXECUTABLE, executable));
    TRY(handle_check(HANDLE_GRAPH, executable->source));
    Work **link = &executable->nodes.first;
    for (const Work *original = executable->source->nodes.first; *link && original != node; original = original->next)
        link = &(*link)->next;
    REQUIRE(*link && (*link)->kind == WORK_LAUNCH, CUDA_ERROR_INVALID_VALUE,
            "the node was no kernel node of the graph when that was instantiated");
    Work work;
    uint8_t bytes[PARAMETER_LIMIT] = {0};
    TRY(describe_launch(parameters, &work, bytes));
    Queue replacement = {0};
    REQUIRE(queue_append(&replacement, &work, bytes), CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    Work *old = *link;
    *link = replacement.first;
    (*link)->next = old->next;
    if (executable->nodes.last == old)
        executable->nodes.last = *link;
    free(old);
    driver.totals.graph_updates++;
    return CUDA_SUCCESS;
}

static int destroy_graph(HandleKind kind, Graph *graph)
{
    TRY(handle_check(kind, graph));
    queue_clear(&graph->nodes);
    handle_destroy(kind, graph);
    return CUDA_SUCCESS;
}

int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE_POINTER(executable);
    REQUIRE(!flags, CUDA_ERROR_NOT_SUPPORTED, "instantiation flags are not simulated");
    TRY(handle_check(HANDLE_GRAPH, graph));
    Graph *copy = handle_create(HANDLE_EXECUTABLE, sizeof *copy);
    REQUIRE(copy, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
    for (const Work *work = graph->nodes.first; work; work = work->next) {
        if (!queue_append(&copy->nodes, work, work->bytes)) {
            destroy_graph(HANDLE_EXECUTABLE, copy);
            return broken_rule(CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
        }
    }
    copy->source = graph;
    *executable = copy;
    driver.totals.graph_instantiations++;
    return CUDA_SUCCESS;
}

int cuGraphLaunch(Graph *executable, Stream *stream)
{
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(HANDLE_EXECUTABLE, executable));
    TRY(resolve_stream(&stream));
    if (stream->capture != CAPTURE_NONE)
        return invalidate_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph launch cannot be captured");
    for (const Work *work = executable->nodes.first; work; work = work->next)
        TRY(submit(stream, work, work->bytes));
    driver.totals.graph_launches++;
    return CUDA_SUCCESS;
}

int cuGraphDestroy(Graph *graph)
{
    ENTER(NEEDS_INIT);
    TRY(check_unsafe_call());
    return destroy_graph(HANDLE_GRAPH, graph);
}

int cuGraphExecDestroy(Graph *executable)
{
    ENTER(NEEDS_INIT);
    TRY(check_unsafe_call());
    return destroy_graph(HANDLE_EXECUTABLE, executable);
}

void reset_graphs(void)
{
    for (HandleKind kind = HANDLE_GRAPH; kind <= HANDLE_EXECUTABLE; kind++)
        while (driver.handles[kind])
            destroy_graph(kind, (Graph *)driver.handles[kind]);
}
