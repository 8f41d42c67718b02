/* A program is a list of steps over numbered base pointers. Base 0 is its working memory. */

typedef struct { int slot; int64_t offset; } shim_address; /* a negative slot has base 0 */

typedef struct {
    dnnl_primitive_t primitive;
    dnnl_engine_t engine;
    int threads, count;
    int *args;
    const_dnnl_memory_desc_t *descs;
    void *idle[256]; /* by lane: memory objects and a stream that are not in use */
} shim_kernel;

typedef struct shim_program shim_program;

/* One axis of a loop's grid. Its last tile may be smaller, and adds `edge` to the body's number. */
typedef struct { int64_t tiles; int edge; int64_t *advances; /* one an operand */ } shim_axis;

/* Each tile reads an int64 index from operand `indices`, if that is not 0, and moves operand `table`
   by so many strides. A negative index counts from the `limit`. */
typedef struct { int indices, table; int64_t limit, stride; } shim_pick;

/* Operand 0 holds each lane's working memory. If the loop `marks`, a byte for each tile follows,
   which says whether that tile stopped, and the other tiles still run. */
typedef struct {
    int64_t tiles, lane_bytes;
    int lanes, marks;
    shim_pick pick;
    int rank;
    shim_axis *axes; /* innermost first */
    shim_program **bodies;
} shim_loop;

/* The threads that stay together from a step to the one before `until`, if that is not 0. Those
   beyond the `lanes` have nothing to do. The shim notes the seconds that they last `spared`. */
typedef struct { int until, team, lanes, loops; float spared; } shim_crew;

typedef struct {
    shim_kernel *kernel; /* at most one of these three is set; a step with none is Python's */
    shim_loop *loop;
    shim_program *program;
    int watch, count; /* the floating-point flags that stop the program; operands */
    shim_address *operands;
    shim_crew crew;
} shim_step;

struct shim_program { int count; shim_step *steps; };

enum { SHIM_STOPPED = 1 << 30, SHIM_STACK_BYTES = 8192 };

/* These return 0, a dnnl_status_t, or SHIM_STOPPED plus the number of the step that stopped.
   An `array` is the id() of an ndarray. */
int shim_run(shim_program *program, int first_step, uintptr_t *bases);
int shim_run_arrays(shim_program *program, int count, uintptr_t *arena_and_arrays); /* overwritten */
int shim_run_three(shim_program *program, uintptr_t a, uintptr_t b, uintptr_t c);
uintptr_t shim_data(uintptr_t array);
void shim_release(shim_kernel *kernel);
void shim_start(void);
unsigned shim_change_mxcsr(unsigned keep, unsigned set); /* returns the value before */
int64_t shim_openmp(void); /* from the low bits up: the hard limit, the CPUs, the threads wanted */
