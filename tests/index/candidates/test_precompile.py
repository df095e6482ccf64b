from unittest.mock import patch

import numba

from nearfold.index.candidates import rerank
from nearfold.index.candidates.precompile import compile_rerank
from tests.reference import clustered
from tests.rows import indexed


def test_the_made_up_row_compiles_the_kernel_that_a_real_search_calls():
    searcher = indexed(clustered(3000, dim=16)[0], "l2")
    with patch.object(rerank, "_rerank", wraps=rerank._rerank) as kernel:
        compile_rerank()
        searcher.warm_up()
    made_up, real = ([*map(numba.typeof, call.args)] for call in kernel.call_args_list)
    assert made_up == real
