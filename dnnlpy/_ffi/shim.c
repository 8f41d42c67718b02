/* Binds pointers, sets the thread count, executes and waits. It computes nothing itself. */
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <xmmintrin.h>

typedef struct { dnnl_stream_t stream; dnnl_exec_arg_t args[]; } binding;

/* NumPy's ABI puts the data pointer right after the object header. */
uintptr_t shim_data(uintptr_t array) { return *(uintptr_t *)(array + sizeof(PyObject)); }

int64_t shim_openmp(void) {
    int limit = omp_in_parallel() || !omp_get_max_active_levels() ? 1 : omp_get_thread_limit();
    int64_t wanted = omp_get_max_threads(), cpus = omp_get_num_procs();
    return (limit < 0xFFFF ? limit : 0xFFFF) | cpus << 16 | wanted << 32;
}

static void unbind(shim_kernel *k, binding *b) {
    if (!b) return;
    for (int i = 0; i < k->count; i++) dnnl_memory_destroy(b->args[i].memory);
    dnnl_stream_destroy(b->stream);
    free(b);
}

void shim_release(shim_kernel *k) {
    for (int lane = 0; lane < 32; lane++) unbind(k, k->idle[lane][0]);
}

/* Reads and clears the sticky floating-point flags in `watch`, on each thread of the team. */
static int take_flags(int watch, int threads) {
    int seen = _mm_getcsr() & watch;
    if (seen) _mm_setcsr(_mm_getcsr() & ~watch);
    if (threads > 1) {
#pragma omp parallel num_threads(threads) reduction(| : seen)
        seen |= take_flags(watch, 1);
    }
    return seen;
}

static int execute(shim_kernel *k, uintptr_t *at, int watch) {
    int status = 0;
    void **idle = k->idle[omp_get_thread_num() % 32];
    binding *b = __atomic_exchange_n(idle, NULL, __ATOMIC_ACQ_REL);
    if (!b) {
        if (!(b = calloc(1, sizeof *b + k->count * sizeof *b->args))) return dnnl_out_of_memory;
        status = dnnl_stream_create(&b->stream, k->engine, dnnl_stream_default_flags);
        for (int i = 0; i < k->count && !status; i++) {
            b->args[i].arg = k->args[i];
            status = dnnl_memory_create(&b->args[i].memory, k->descs[i], k->engine, NULL);
        }
        if (status) return unbind(k, b), status;
    }
    for (int i = 0; i < k->count; i++)
        dnnl_memory_set_data_handle(b->args[i].memory, (void *)at[i]);
    omp_set_num_threads(k->threads);
    if (watch) take_flags(watch, k->threads);
    status = dnnl_primitive_execute(k->primitive, b->stream, k->count, b->args);
    if (!status) status = dnnl_stream_wait(b->stream);
    if (!status && watch && take_flags(watch, k->threads)) status = SHIM_FLAGGED;
    unbind(k, __atomic_exchange_n(idle, b, __ATOMIC_ACQ_REL));
    return status;
}

static int run_steps(shim_program *program, uintptr_t *bases);

static int run_tile(shim_step *step, uintptr_t *at, int64_t tile, int lane) {
    uintptr_t bases[step->count];
    for (int i = 0; i < step->count; i++)
        bases[i] = at[i] + step->loop->shifts[tile * step->count + i];
    bases[0] += lane * step->loop->lane_bytes;
    return run_steps(step->loop->bodies[tile], bases);
}

/* libgomp puts an early thread to sleep. Slow to wake, it is late next time, and so the other
   sleeps. So a lane first waits awake, for at most half as long as it has worked. */
static int run_lanes(shim_step *step, uintptr_t *at) {
    int status = 0, done = 0;
#pragma omp parallel num_threads(step->loop->lanes) reduction(| : status)
    {
        double start = omp_get_wtime();
#pragma omp for schedule(static) nowait
        for (int64_t t = 0; t < step->loop->tiles; t++)
            if (!status) status = run_tile(step, at, t, omp_get_thread_num());
        double deadline = start + 1.5 * (omp_get_wtime() - start);
        __atomic_add_fetch(&done, 1, __ATOMIC_RELAXED);
        while (__atomic_load_n(&done, __ATOMIC_RELAXED) < omp_get_num_threads()
               && omp_get_wtime() < deadline)
            _mm_pause();
    }
    return status;
}

static int run_steps(shim_program *program, uintptr_t *bases) {
    int status = 0;
    for (shim_step *s = program->steps; s < program->steps + program->count && !status; s++) {
        uintptr_t at[s->count];
        for (int i = 0; i < s->count; i++)
            at[i] = (s->operands[i].slot < 0 ? 0 : bases[s->operands[i].slot])
                    + s->operands[i].offset;
        if (s->kernel) status = execute(s->kernel, at, s->watch);
        else if (s->program) status = run_steps(s->program, at);
        else if (s->loop->lanes == 1)
            for (int64_t t = 0; t < s->loop->tiles && !status; t++) status = run_tile(s, at, t, 0);
        else status = run_lanes(s, at);
    }
    return status;
}

/* At exit, oneDNN frees its generated code. A daemon thread must not be running it then. */
static pthread_rwlock_t running;
static void open_gate(void) { pthread_rwlock_init(&running, NULL); }
static void close_gate(void) { pthread_rwlock_wrlock(&running); }

void shim_start(void) {
    open_gate();
    pthread_atfork(NULL, NULL, open_gate);
    Py_AtExit(close_gate);
}

int shim_run(shim_program *program, uintptr_t *bases) {
    pthread_rwlock_rdlock(&running);
    /* Other libraries share these settings. A team smaller than planned leaves work undone. */
    int threads = omp_get_max_threads(), dynamic = omp_get_dynamic();
    if (dynamic) omp_set_dynamic(0);
    int status = run_steps(program, bases);
    if (dynamic) omp_set_dynamic(1);
    omp_set_num_threads(threads);
    pthread_rwlock_unlock(&running);
    return status;
}

int shim_run_arrays(shim_program *program, uintptr_t arena, int count, uintptr_t *arrays) {
    char stack[SHIM_STACK_BYTES] __attribute__((aligned(64)));
    uintptr_t bases[count + 1];
    bases[0] = arena ? arena : (uintptr_t)stack;
    for (int i = 0; i < count; i++) bases[i + 1] = shim_data(arrays[i]);
    return shim_run(program, bases);
}

int shim_run_three(shim_program *program, uintptr_t a, uintptr_t b, uintptr_t c) {
    return shim_run_arrays(program, 0, 3, (uintptr_t[]){a, b, c});
}
