/* A program is a list of steps over numbered base pointers. Base 0 is its working memory. */

typedef struct { int slot; int64_t offset; } shim_address; /* a negative slot has base 0 */

typedef struct {
    dnnl_primitive_t primitive;
    dnnl_engine_t engine;
    int threads, count;
    int *args;
    const_dnnl_memory_desc_t *descs;
    void *idle[32][8]; /* by lane, a cache line apart: memory objects and a stream not in use */
} shim_kernel;

typedef struct shim_program shim_program;

typedef struct {
    int64_t tiles, lane_bytes;
    int lanes;
    shim_program **bodies; /* one a tile */
    int64_t *shifts;       /* one a tile and operand */
} shim_loop;

typedef struct {
    shim_kernel *kernel; /* one of these three is not NULL */
    shim_loop *loop;
    shim_program *program;
    int watch, count; /* the floating-point flags that stop the program; operands */
    shim_address *operands;
} shim_step;

struct shim_program { int count; shim_step *steps; };

enum { SHIM_FLAGGED = 1 << 30, SHIM_STACK_BYTES = 8192 };

/* These return 0, a dnnl_status_t or SHIM_FLAGGED. An `array` is the id() of an ndarray. */
int shim_run(shim_program *program, uintptr_t *bases);
int shim_run_arrays(shim_program *program, uintptr_t arena, int count, uintptr_t *arrays);
int shim_run_three(shim_program *program, uintptr_t a, uintptr_t b, uintptr_t c);
uintptr_t shim_data(uintptr_t array);
void shim_release(shim_kernel *kernel);
void shim_start(void);
int64_t shim_openmp(void); /* from the low bits up: the hard limit, the CPUs, the threads wanted */
