import pytest
import xllamacpp

from sayso.engines.embedded.child import tune

NGRAM = xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE


@pytest.mark.parametrize(
    ("header", "speculates", "top_k"),
    [
        (b"llama.block_count", True, 40),
        (b"qwen35.block_count qwen35.ssm.state_size", False, 20),
        (b"lfm2.shortconv.l_cache", False, 40),
    ],
)
def test_the_servers_defaults_go_by_the_architecture(header, speculates, top_k):
    tune(params := xllamacpp.CommonParams(), header)
    assert (NGRAM in params.speculative.types, params.sampling.top_k) == (speculates, top_k)
