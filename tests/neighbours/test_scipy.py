"""SciPy and scikit-learn, called inside a fused function."""

import pytest

import dnnlpy as dn

pytestmark = pytest.mark.neighbours


@pytest.mark.parametrize(
    "expression",
    [
        "scipy.special.erf(y)",
        "scipy.linalg.solve(y, x)",
        "sklearn.preprocessing.normalize(y)",
        "sparse @ y",
        "y @ sparse",
        "y + sparse",
        "(y * sparse).toarray()",
    ],
)
def test_the_answer_is_the_unfused_one(randn, expression):
    import scipy
    import sklearn.preprocessing

    names = {"scipy": scipy, "sklearn": sklearn, "sparse": scipy.sparse.csr_array(randn(6, 6))}

    def body(x):
        return eval(expression, {**names, "x": x, "y": x * 2})

    x = randn(6, 6)
    dn.testing.assert_close(dn.fuse(body)(x), body(x))
