"""The look of our figures."""

import pytest
from matplotlib.figure import Figure

from cmlib.display.charts import headline


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("It adds 1 points", "It adds 1 point"),
        ("It adds -1 points", "It adds -1 point"),
        ("It adds 21 points, or 2.1 points", "It adds 21 points, or 2.1 points"),
    ],
)
def test_a_title_counts_one_in_the_singular(text, title):
    headline(figure := Figure(), text)
    assert figure.get_suptitle() == title
