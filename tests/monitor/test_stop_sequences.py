from hypothesis import given
from hypothesis import strategies as st

from probeworthy.monitor.stop_sequences import StopSequenceFilter


@given(st.text("ab", max_size=12), st.text("ab", min_size=1, max_size=4), st.integers(1, 4))
def test_the_result_is_independent_of_chunk_boundaries(text, stop, chunk_size):
    stop_filter, sent = StopSequenceFilter([stop]), ""
    for start in range(0, len(text), chunk_size):
        if not stop_filter.is_stopped:
            sent += stop_filter.add_text(text[start : start + chunk_size])
    assert sent + stop_filter.buffered == text.partition(stop)[0]
    assert stop_filter.is_stopped == (stop in text)
