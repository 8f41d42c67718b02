/* Binds pointers, shares out tiles, executes and waits. It computes nothing itself. */
#include <linux/futex.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

typedef struct { dnnl_stream_t stream; dnnl_exec_arg_t args[]; } binding;

/* Through this, a lane of a crew gets a loop, or NULL when it may go, and gives back a status. */
enum { IDLE, BUSY, ASLEEP };
typedef struct { _Alignas(64) int state; int status; shim_step *step; uintptr_t *at; } mailbox;

typedef struct {
    unsigned mode;     /* the caller's floating-point mode, without flags */
    int is_shared;     /* whether the team has been given that */
    int size;          /* of the crew, while there is one */
    mailbox *crew;
    double patience;   /* the seconds for which its threads stay awake between two loops */
    double spared;     /* the seconds that they save the caller */
} call;

static int cpus; /* at the start. With more threads than this, one that waits must sleep at once. */

/* NumPy's ABI puts the data pointer right after the object header. */
uintptr_t shim_data(uintptr_t array) { return *(uintptr_t *)(array + sizeof(PyObject)); }

int64_t shim_openmp(void) {
    int limit = omp_in_parallel() || !omp_get_max_active_levels() ? 1 : omp_get_thread_limit();
    int64_t wanted = omp_get_max_threads(), cpus = omp_get_num_procs();
    return (limit < 0xFFFF ? limit : 0xFFFF) | cpus << 16 | wanted << 32;
}

unsigned shim_change_mxcsr(unsigned keep, unsigned set) {
    unsigned before = _mm_getcsr(), after = (before & keep) | set;
    if (after != before) _mm_setcsr(after);
    return before;
}

/* Gives the team this mode and no flags, and returns the flags that it had. */
static int reset_team(call *caller, int threads) {
    int seen = 0;
    caller->is_shared = 1;
#pragma omp parallel num_threads(threads) reduction(| : seen)
    seen |= shim_change_mxcsr(0, caller->mode);
    return seen;
}

static void unbind(shim_kernel *k, binding *b) {
    if (!b) return;
    for (int i = 0; i < k->count; i++) dnnl_memory_destroy(b->args[i].memory);
    dnnl_stream_destroy(b->stream);
    free(b);
}

void shim_release(shim_kernel *k) {
    for (int lane = 0; lane < 256; lane++) unbind(k, k->idle[lane]);
}

static int execute(shim_kernel *k, uintptr_t *at, int watch, call *caller) {
    int status = 0, lane = omp_get_thread_num();
    void **idle = &k->idle[lane % 32 * 8 + lane / 32 % 8]; /* neighbours are a cache line apart */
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
    if (k->threads == 1) shim_change_mxcsr(~watch, 0);
    else if (watch || !caller->is_shared) reset_team(caller, k->threads);
    status = dnnl_primitive_execute(k->primitive, b->stream, k->count, b->args);
    if (!status) status = dnnl_stream_wait(b->stream);
    int seen = !watch ? 0 : k->threads == 1 ? (int)_mm_getcsr() : reset_team(caller, k->threads);
    if (!status && seen & watch) status = SHIM_STOPPED;
    unbind(k, __atomic_exchange_n(idle, b, __ATOMIC_ACQ_REL));
    return status;
}

static int run_steps(shim_program *program, int first, int until, uintptr_t *bases, call *caller);

static int run_lane(shim_step *step, uintptr_t *at, int lane, call *caller) {
    shim_loop *loop = step->loop;
    char *marks = (char *)at[0] + loop->lanes * loop->lane_bytes;
    int64_t share = loop->tiles / loop->lanes, extra = loop->tiles % loop->lanes;
    int64_t start = lane * share + (lane < extra ? lane : extra);
    shim_pick pick = loop->pick;
    int stopped = 0;
    for (int64_t tile = 0; pick.indices && tile < loop->tiles; tile++) {
        int64_t index = *(int64_t *)(at[pick.indices] + tile * loop->axes->advances[pick.indices]);
        if (index < -pick.limit || index >= pick.limit) return SHIM_STOPPED;
    }
    for (int64_t tile = start; tile < start + share + (lane < extra); tile++) {
        uintptr_t bases[step->count];
        int64_t rest = tile, body = 0;
        for (int i = 0; i < step->count; i++) bases[i] = at[i];
        bases[0] += lane * loop->lane_bytes;
        for (shim_axis *axis = loop->axes; axis < loop->axes + loop->rank; axis++) {
            int64_t index = rest % axis->tiles;
            rest /= axis->tiles;
            body += index == axis->tiles - 1 ? axis->edge : 0;
            for (int i = 0; i < step->count; i++) bases[i] += index * axis->advances[i];
        }
        if (pick.indices) {
            int64_t index = *(int64_t *)bases[pick.indices] % pick.limit;
            bases[pick.table] += (index < 0 ? index + pick.limit : index) * pick.stride;
        }
        int status = run_steps(loop->bodies[body], 0, loop->bodies[body]->count, bases, caller);
        if (status && !(loop->marks && status >= SHIM_STOPPED)) return status;
        if (loop->marks) marks[tile] = status != 0;
        stopped |= status;
    }
    return stopped;
}

static void await_change(mailbox *box, int state, double patience) {
    double deadline = omp_get_wtime() + patience;
    for (int seen; ((seen = __atomic_load_n(&box->state, __ATOMIC_ACQUIRE)) & BUSY) == state;)
        if (omp_get_wtime() < deadline) _mm_pause();
        else if (__sync_bool_compare_and_swap(&box->state, seen, seen | ASLEEP))
            syscall(SYS_futex, &box->state, FUTEX_WAIT_PRIVATE, seen | ASLEEP, NULL);
}

static void announce(mailbox *box, int state) {
    if (__atomic_exchange_n(&box->state, state, __ATOMIC_ACQ_REL) & ASLEEP)
        syscall(SYS_futex, &box->state, FUTEX_WAKE_PRIVATE, 2);
}

/* A thread that sleeps is slow to wake. So it is late next time, and then the other one sleeps.
   To break that cycle, it stays awake for at least half as long as it has worked. */
static double patience_after(double start, call *caller) {
    return caller->size > cpus ? 0 : caller->patience + (omp_get_wtime() - start) / 2;
}

static void serve(int lane, call *caller) {
    mailbox *box = &caller->crew[lane];
    for (double start = omp_get_wtime();; announce(box, IDLE)) {
        await_change(box, IDLE, patience_after(start, caller));
        if (!box->step) return;
        start = omp_get_wtime();
        box->status = run_lane(box->step, box->at, lane, caller);
    }
}

static void post(call *caller, int lanes, shim_step *step, uintptr_t *at) {
    for (int lane = 1; lane < lanes && lane < caller->size; lane++) {
        caller->crew[lane].step = step, caller->crew[lane].at = at;
        announce(&caller->crew[lane], BUSY);
    }
}

static int run_lanes(shim_step *step, uintptr_t *at, call *caller) {
    double start = omp_get_wtime();
    post(caller, step->loop->lanes, step, at);
    int status = run_lane(step, at, 0, caller);
    caller->spared += (omp_get_wtime() - start) * (step->loop->lanes - 1);
    double patience = patience_after(start, caller);
    for (int lane = 1; lane < step->loop->lanes; lane++) {
        if (lane < caller->size) await_change(&caller->crew[lane], BUSY, patience);
        int own = lane < caller->size ? caller->crew[lane].status : run_lane(step, at, lane, caller);
        if (own && (!status || own < status)) status = own; /* an error goes before a stop */
    }
    return status;
}

/* An idle team soon sleeps, and brief work is done before it would be awake. So the caller takes
   all lanes of such work, unless it comes in quick succession, which keeps the team awake. */
static _Thread_local double last_crew_ended;

static int is_worth_waking(double spared) {
    double idle = omp_get_wtime() - last_crew_ended, waking = 20e-6, spinning = 30e-6;
    return !spared || spared > waking || (idle < spinning && idle < 4 * spared);
}

/* One thread runs the steps, and the others wait for their share of each loop. The team always has
   one size, because libgomp ends the threads that a smaller one leaves out. */
static int run_with_crew(shim_program *program, int first, uintptr_t *bases, call *caller) {
    shim_crew crew = program->steps[first].crew;
    mailbox boxes[crew.lanes];
    int status = 0;
    for (int lane = 0; lane < crew.lanes; lane++) boxes[lane].state = IDLE;
    caller->crew = boxes, caller->size = 1, caller->spared = 0;
    caller->patience = crew.loops > 1 ? 100e-6 : 40e-6;
    if (!is_worth_waking(crew.spared)) {
        status = run_steps(program, first, crew.until, bases, caller);
    } else {
        caller->is_shared = 1, caller->size = crew.team;
#pragma omp parallel num_threads(crew.team)
        {
            int lane = omp_get_thread_num();
            shim_change_mxcsr(0, caller->mode);
            if (lane && lane < crew.lanes) serve(lane, caller);
            if (!lane) {
                __atomic_store_n(&caller->size, omp_get_num_threads(), __ATOMIC_RELAXED);
                status = run_steps(program, first, crew.until, bases, caller);
                post(caller, crew.lanes, NULL, NULL);
            }
        }
    }
    program->steps[first].crew.spared = caller->spared;
    last_crew_ended = omp_get_wtime();
    caller->crew = NULL;
    return status;
}

static int run_steps(shim_program *program, int first, int until, uintptr_t *bases, call *caller) {
    for (int number = first; number < until; number++) {
        shim_step *s = &program->steps[number];
        if (s->crew.until && !caller->crew) {
            int status = run_with_crew(program, number, bases, caller);
            if (status) return status;
            number = s->crew.until - 1;
            continue;
        }
        uintptr_t at[s->count + 1];
        for (int i = 0; i < s->count; i++)
            at[i] = (s->operands[i].slot < 0 ? 0 : bases[s->operands[i].slot])
                    + s->operands[i].offset;
        int status = s->kernel ? execute(s->kernel, at, s->watch, caller)
                : s->program ? run_steps(s->program, 0, s->program->count, at, caller)
                : !s->loop ? SHIM_STOPPED
                : s->loop->lanes == 1 ? run_lane(s, at, 0, caller)
                : run_lanes(s, at, caller);
        if (status) return status >= SHIM_STOPPED ? SHIM_STOPPED + number : status;
    }
    return 0;
}

/* At exit, oneDNN frees its generated code. A daemon thread must not be running it then. */
static pthread_rwlock_t running;
static void open_gate(void) { pthread_rwlock_init(&running, NULL); }
static void close_gate(void) { pthread_rwlock_wrlock(&running); }

void shim_start(void) {
    cpus = omp_get_num_procs();
    open_gate();
    pthread_atfork(NULL, NULL, open_gate);
    Py_AtExit(close_gate);
}

int shim_run(shim_program *program, int first_step, uintptr_t *bases) {
    pthread_rwlock_rdlock(&running);
    /* Other libraries share these settings. A team smaller than planned leaves work undone. */
    int threads = omp_get_max_threads(), dynamic = omp_get_dynamic();
    unsigned mxcsr = _mm_getcsr();
    call caller = {mxcsr & ~_MM_EXCEPT_MASK};
    if (dynamic) omp_set_dynamic(0);
    int status = run_steps(program, first_step, program->count, bases, &caller);
    if (dynamic) omp_set_dynamic(1);
    omp_set_num_threads(threads);
    shim_change_mxcsr(0, mxcsr);
    pthread_rwlock_unlock(&running);
    return status;
}

int shim_run_arrays(shim_program *program, int count, uintptr_t *bases) {
    char stack[SHIM_STACK_BYTES] __attribute__((aligned(64)));
    if (!bases[0]) bases[0] = (uintptr_t)stack;
    for (int i = 1; i <= count; i++) bases[i] = shim_data(bases[i]);
    return shim_run(program, 0, bases);
}

int shim_run_three(shim_program *program, uintptr_t a, uintptr_t b, uintptr_t c) {
    return shim_run_arrays(program, 3, (uintptr_t[]){0, a, b, c});
}
