from hypothesis import given
from hypothesis import strategies as st

from analysis.io.text_lists import read_lines, split_fields
from tests.trainers.data.support import (
    write,
)
from trainers.data.images.names import Names


@given(st.lists(st.text("ab/é.", max_size=8)))
def test_names_come_back_as_they_were_given(paths):
    names = Names.of(paths)
    assert list(names) == [names[index] for index in range(len(names))] == paths


@given(
    rows=st.lists(st.lists(st.text("aé1._/", min_size=1), min_size=2, max_size=4), max_size=4),
    separator=st.sampled_from(["\t", ";", ",", ", ", "  "]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\t\t\n\n", ";;\r\n;;;\r\n"]),
    quote=st.sampled_from(["", '"']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_list_reads_the_same_however_it_is_saved(
    tmp_path_factory, rows, separator, ending, quote, encoding
):
    text = ending.join(separator.join(quote + field + quote for field in row) for row in rows)
    file = write(tmp_path_factory.getbasetemp() / "list.txt", text.encode(encoding))
    assert [split_fields(line) for _, line in read_lines(file)] == rows
