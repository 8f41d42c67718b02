"""Values for the parameter names that many functions share, and the names that compute nothing."""

from outside import X, floats

ARGUMENTS = {
    "x": [X],
    "a": [X],
    "b": [floats(*X.shape, seed=1), floats(5, 1), 2, 0.5, -1.0],
    "axis": [0, 1, -2],
    "keepdims": [True],
    "eps": [0.3],
}
ARGUMENTS["operand"] = ARGUMENTS["b"]

NOT_NUMERICAL = {
    *("cache_clear", "cache_info", "set_cache_limit", "explain", "info"),
    *("get_num_threads", "set_num_threads", "threads"),
    *("compare", "freeze", "from_verbose", "fuse"),
}
